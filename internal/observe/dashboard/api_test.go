package dashboard

import (
	"os"
	"reflect"
	"regexp"
	"strings"
	"testing"

	"github.com/warmpath/warmpath/internal/experiment"
	"github.com/warmpath/warmpath/internal/observe/diagnosis"
)

// pageTypes has, for each interface in api.d.ts, the text of each field's type.
type pageTypes map[string]map[string]string

func readPageTypes(t *testing.T) pageTypes {
	text, err := os.ReadFile("api.d.ts")
	if err != nil {
		t.Fatal(err)
	}
	types, fields := pageTypes{}, regexp.MustCompile(`(\w+)\??: (.*);`)
	for _, declared := range regexp.MustCompile(`interface (\w+)(?: extends \w+)? \{([^}]*)\}`).FindAllStringSubmatch(string(text), -1) {
		types[declared[1]] = map[string]string{}
		for _, field := range fields.FindAllStringSubmatch(declared[2], -1) {
			types[declared[1]][field[1]] = field[2]
		}
	}
	return types
}

func (types pageTypes) check(t *testing.T, name string, sent reflect.Type) {
	byName := map[string]reflect.Type{}
	for _, field := range reflect.VisibleFields(sent) {
		name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
		byName[name] = field.Type
	}
	for field, declared := range types[name] {
		inner, isSent := byName[field]
		if !isSent {
			t.Errorf("the page reads %s.%s, which %v does not have", name, field, sent)
			continue
		}
		declared, nullable := strings.CutSuffix(declared, " | null")
		declared, list := strings.CutSuffix(declared, "[]")
		if nullable != (inner.Kind() == reflect.Pointer) || list != (inner.Kind() == reflect.Slice) {
			t.Errorf("the page takes %s.%s for %s, but it is %v", name, field, types[name][field], inner)
			continue
		}
		if nullable || list {
			inner = inner.Elem()
		}
		if types[declared] != nil {
			types.check(t, declared, inner)
		}
	}
}

func TestPageTypesMatchTheRoutes(t *testing.T) {
	types := readPageTypes(t)
	for name, reply := range map[string]any{
		"Overview": overview{}, "Diagnosis": diagnosis.Diagnosis{}, "Requests": diagnosis.Requests{}, "Experiments": experiment.List{},
	} {
		if len(types[name]) == 0 {
			t.Errorf("api.d.ts has no %s", name)
		}
		types.check(t, name, reflect.TypeOf(reply))
	}
}
