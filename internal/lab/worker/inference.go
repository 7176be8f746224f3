package worker

import (
	"context"
	"net/http"
	"strconv"

	"github.com/warmpath/warmpath/internal/lab/enginemodel"
	"github.com/warmpath/warmpath/internal/prompt"
)

// reply spells the response to one call in its route's format.
type reply interface {
	// refuse writes the whole response to a call that the engine did not take.
	refuse(http.ResponseWriter, *refusal)
	// body is the response to a finished call that is not streamed.
	body(progress) []byte
	// appendEvents appends the events that carry the tokens after those sent.
	appendEvents(events []byte, sent int, now progress) []byte
}

const doneEvent = "data: [DONE]\n\n"

func (w *Worker) inference(route prompt.Route) http.HandlerFunc {
	return func(rw http.ResponseWriter, r *http.Request) {
		c, refused := w.readCall(rw, r, route)
		if refused != nil {
			refused.writeFlat(rw)
			return
		}
		if refused := w.fit(c); refused != nil {
			w.newReply(c, answer{}).refuse(rw, refused)
			return
		}
		output := w.options.Vocabulary.answerTo(c.prompt, c.outputTokens, route == prompt.Chat)
		reply := w.newReply(c, output)
		j, err := w.engine.submit(c.id, enginemodel.Request{Partition: c.partition, Prompt: c.prompt, Output: output.tokens}, c.stream)
		if err != nil { // every other cause has been checked
			reply.refuse(rw, queueFull)
			return
		}
		if c.stream {
			startStream(rw)
		}
		// The OpenAI routes hold their headers until the first token; /generate does not.
		if c.stream && route == prompt.Generate {
			_ = http.NewResponseController(rw).Flush() // a lost client ends the context
		}
		if !w.deliver(r.Context(), rw, j, reply) {
			w.engine.abort(j)
			// Returning would end the response as if it were whole.
			panic(http.ErrAbortHandler)
		}
	}
}

func (w *Worker) newReply(c *call, output answer) reply {
	if c.route == prompt.Generate {
		return &generateReply{call: c, answer: output}
	}
	return newOpenAIReply(c, output, !w.options.NoCacheReport)
}

// deliver writes the reply as the job progresses. It returns false if the
// client left or the worker stopped first.
func (w *Worker) deliver(ctx context.Context, rw http.ResponseWriter, j *job, reply reply) bool {
	stream := http.NewResponseController(rw)
	var events []byte
	for sent := 0; ; {
		select {
		case <-ctx.Done():
			return false
		case <-j.news:
		}
		now := w.engine.progress(j)
		switch {
		case !j.stream:
			writeEncoded(rw, http.StatusOK, reply.body(now))
			return true
		case now.finished:
			_, err := rw.Write(append(reply.appendEvents(events[:0], sent, now), doneEvent...))
			return err == nil
		case now.generated > sent:
			events, sent = reply.appendEvents(events[:0], sent, now), now.generated
			if _, err := rw.Write(events); err != nil || stream.Flush() != nil {
				return false
			}
		}
	}
}

func (w *Worker) abortRequest(rw http.ResponseWriter, r *http.Request) {
	parser := parsers.Get()
	defer parsers.Put(parser)
	_, fields, refused := readBody(rw, r, parser)
	switch id := string(fields.GetStringBytes("rid")); {
	case refused != nil:
		refused.writeFlat(rw)
	case fields.GetBool("abort_all"):
		w.engine.abortByID("")
	case id != "":
		w.engine.abortByID(id)
	}
}

func startStream(rw http.ResponseWriter) {
	rw.Header().Set("Content-Type", "text/event-stream; charset=utf-8")
	// Without this, a stream that fits one write would get a Content-Length.
	rw.Header().Set("Transfer-Encoding", "chunked")
}

// writeOnlyEvent answers 200 with a stream of one event, as SGLang does for a
// request that fails after it has been accepted.
func writeOnlyEvent(rw http.ResponseWriter, event object) {
	startStream(rw)
	_, _ = rw.Write([]byte("data: " + string(mustMarshal(event)) + "\n\n" + doneEvent)) // a client that has left needs no reply
}

func writeEncoded(rw http.ResponseWriter, status int, body []byte) {
	rw.Header().Set("Content-Type", "application/json")
	rw.Header().Set("Content-Length", strconv.Itoa(len(body)))
	rw.WriteHeader(status)
	_, _ = rw.Write(body) // a client that has left needs no reply
}
