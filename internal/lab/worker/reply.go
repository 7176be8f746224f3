package worker

import (
	"encoding/json"
	"fmt"
	"net/http"
	"strconv"
	"time"

	"github.com/warmpath/warmpath/internal/prompt"
)

// EventStream is the Content-Type of a streamed reply.
const EventStream = "text/event-stream; charset=utf-8"

// QueueFull is SGLang's message for a request that it has no room for.
const QueueFull = "The request queue is full."

const doneEvent = "data: [DONE]\n\n"

type object = map[string]any

// Progress is how far a request has come.
type Progress struct {
	PromptTokens, CachedTokens int
	// HostTokens is the part of CachedTokens that was found in host memory.
	HostTokens int
	// Tokens and Text are all the output so far. Text is escaped for a JSON string.
	Tokens []uint32
	Text   []byte
	// Finish is "stop", "length" or "abort" once the request is over, and Latency is then how long it took.
	Finish  string
	Latency time.Duration
}

// A Reply writes the response to one request in its route's format.
type Reply interface {
	// Whole is the body for a finished request that is not streamed.
	Whole(Progress) []byte
	// AppendEvents appends the events for what has happened since the last call.
	AppendEvents(events []byte, now Progress) []byte
	// Failure is the end of a stream that fails after its status has been sent.
	Failure(*Refusal) []byte
}

// NewReply is for the routes Generate, Chat and Completions. cacheReport is SGLang's --enable-cache-report.
func NewReply(route prompt.Route, request *Request, received time.Time, cacheReport bool) Reply {
	if route == prompt.Generate {
		return &generateReply{id: mustMarshal(request.ID)}
	}
	return newOpenAIReply(route == prompt.Chat, request, received, cacheReport)
}

// A Refusal is an error for the client.
type Refusal struct {
	Status        int
	Kind, Message string
}

var (
	queueFull = &Refusal{http.StatusServiceUnavailable, "503", QueueFull}
	tooLarge  = &Refusal{http.StatusRequestEntityTooLarge, "Bad Request", fmt.Sprintf("the body is over %d MiB", maxBodyBytes>>20)}
)

func invalid(message string) *Refusal { return &Refusal{http.StatusBadRequest, "Bad Request", message} }

// Body is the error as most routes give it when they do not stream.
func (r *Refusal) Body() json.RawMessage {
	return mustMarshal(object{"object": "error", "message": r.Message, "type": r.Kind, "param": nil, "code": r.Status})
}

func (r *Refusal) write(rw http.ResponseWriter) { writeEncoded(rw, r.Status, r.Body()) }

func lastEvent(event object) []byte {
	return fmt.Appendf(nil, "data: %s\n\n"+doneEvent, mustMarshal(event))
}

func writeJSON(rw http.ResponseWriter, value any) {
	writeEncoded(rw, http.StatusOK, mustMarshal(value))
}

func writeEncoded(rw http.ResponseWriter, status int, body []byte) {
	rw.Header().Set("Content-Type", "application/json")
	rw.Header().Set("Content-Length", strconv.Itoa(len(body)))
	rw.WriteHeader(status)
	_, _ = rw.Write(body) // a client that has left needs no reply
}

// mustMarshal is for values built in this package, which can always be encoded.
func mustMarshal(value any) []byte {
	encoded, err := json.Marshal(value)
	if err != nil {
		panic(err)
	}
	return encoded
}
