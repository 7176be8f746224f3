package engine

import (
	"fmt"
	"strings"
	"testing"
)

const described = `{"paths":{
	"/v1/speak":       {"post":{"requestBody":{"content":{"application/json":{"schema":{"$ref":"#/components/schemas/Ask"}}}}}},
	"/v1/either":      {"post":{"requestBody":{"content":{"application/json":{"schema":{"anyOf":[{"type":"null"},{"$ref":"#/components/schemas/Ask"}]}}}}}},
	"/v1/hear":        {"post":{"requestBody":{"content":{"multipart/form-data":{"schema":{"properties":{"model":{},"file":true}}}}}}},
	"/v1/put":         {"put": {"requestBody":{"content":{"application/json":{"schema":{"$ref":"#/components/schemas/Ask"}}}}}},
	"/v1/{id}/speak":  {"post":{"requestBody":{"content":{"application/json":{"schema":{"$ref":"#/components/schemas/Ask"}}}}}},
	"/v1/../speak":    {"post":{"requestBody":{"content":{"application/json":{"schema":{"$ref":"#/components/schemas/Ask"}}}}}},
	"/v1/warm_up":     {"post":{"requestBody":{"content":{"application/json":{"schema":{"$ref":"#/components/schemas/Ask"}}}}}},
	"/v1/pull":        {"post":{"requestBody":{"content":{"application/json":{"schema":{"properties":{"model":{}}}}}}}},
	"/v1/undescribed": {"post":{}}
},"components":{"schemas":{"Ask":{"properties":{"model":{},"input":{}}}}}}`

func TestOnlyPlainInferenceIsTakenFromADescription(t *testing.T) {
	if routes, err := inferenceRoutes([]byte(described)); fmt.Sprint(routes) != "[{/v1/either false} {/v1/hear true} {/v1/speak false}]" {
		t.Errorf("got %v, %v", routes, err)
	}
}

func FuzzInferenceRoutes(f *testing.F) {
	f.Add([]byte(described))
	f.Fuzz(func(t *testing.T, document []byte) {
		routes, _ := inferenceRoutes(document)
		for _, route := range routes {
			if !strings.HasPrefix(route.Path, "/") || strings.ContainsAny(route.Path, "?#% \r\n{") || strings.Contains(route.Path, "/.") {
				t.Fatalf("took %q", route.Path)
			}
		}
	})
}
