package overhead

// A section is one table.
type section struct {
	title    string
	measures []measure
}

var (
	smallChat   = measure{name: "CPU per 1 KB chat", target: 0.6, sample: chats(1_000, 4000)}
	growingTurn = measure{name: "CPU per turn, chat growing to 90k tokens", target: 0.7, sample: traffic{chatAPI, 8, growingChat(90_000, 60), false}.cpu}
	agentTurn   = measure{name: "CPU per agent's turn, 30 tools and 80 results", target: 0.7, sample: agentTurns(chatAPI, openAIChat, 16)}
	newDocument = measure{name: "CPU per new document of 12,000 tokens", target: 1.5, sample: chats(12_000*bytesPerToken, 480)}
	manyWorkers = measure{name: "CPU per 1 KB chat, 80 workers", fleet: fleet{workers: 80}, maxRounds: 5, sample: chats(1_000, 2000)}
)

// sections are the overhead suite. Its counts keep it within ten minutes.
func sections(source *goSource) []section {
	mixed := corpus{source.anyLanguage, source.code}
	heldOut := func(maxRounds int, measures ...measure) []measure {
		for i := range measures {
			m := &measures[i]
			m.name, m.maxRounds = "Held out: "+m.name, maxRounds
			if m.corpus.prose == nil {
				m.corpus = mixed
			}
		}
		return measures
	}
	// The sizes come to 12,000 of Qwen3's tokens.
	document := func(of string, text textSource, size int) measure {
		return measure{name: newDocument.name + ", " + of, target: newDocument.target, corpus: corpus{prose: text}, sample: chats(size, 160)}
	}
	each := func(a api, count int, write func(writer) conversation) sampler {
		return traffic{a, count, write, false}.cpu
	}
	return []section{
		{"Paths with a target", []measure{
			smallChat, growingTurn, agentTurn,
			{name: "CPU per /generate, 16,000 ids and 2,000 log probabilities", target: 0.5, sample: each(generateAPI(2000), 160, rollout(16_000))},
			newDocument,
			{name: "CPU per event, 400 streams at 50/s", target: 0.95, sample: eventCost(400, 50)},
		}},
		{"The same paths, on text that nobody tunes on", heldOut(5,
			smallChat, growingTurn, agentTurn,
			document("English", source.english, 52_000), document("code", source.code, 38_000), document("other scripts", otherScripts, 40_000),
		)},
		{"Other routes, on that text", heldOut(3,
			measure{name: "CPU per /v1/messages, 1 KB", sample: each(messagesAPI, 1600, chat(1000))},
			measure{name: "CPU per /v1/messages, agent's turn", sample: agentTurns(messagesAPI, anthropicMessages, 6)},
			measure{name: "CPU per /v1/responses, 1 KB", sample: each(responsesAPI, 1600, response(1000))},
			measure{name: "CPU per /v1/responses, agent's turn", sample: agentTurns(responsesAPI, openAIResponses, 6)},
			measure{name: "CPU per image, 50 KB", fleet: fleet{readsImages: true}, sample: each(chatAPI, 480, imageChat(50_000))},
			measure{name: "CPU per image, 6 MB", fleet: fleet{readsImages: true}, sample: each(chatAPI, 16, imageChat(largeBytes))},
			measure{name: "CPU per embedding, 1 text of 300 B", fleet: fleet{embeds: true}, sample: each(embeddingsAPI(1), 1600, embedding(1, 300))},
			measure{name: "CPU per embedding, 64 texts of 2 KB", fleet: fleet{embeds: true}, sample: each(embeddingsAPI(64), 64, embedding(64, 2000))},
			measure{name: "CPU per prefill/decode pair, 1 KB", fleet: fleet{paired: true}, sample: chats(1000, 1200)},
			measure{name: "CPU per prefill/decode pair, agent's turn", fleet: fleet{paired: true}, sample: agentTurns(chatAPI, openAIChat, 6)},
		)},
		{"Delay added to 1 KB chats, at 1,000 a second", []measure{
			{name: "Delay alone", corpus: mixed, maxRounds: 5, sample: addedDelay(nil)},
			{name: "Delay beside 6 MB images", corpus: mixed, fleet: fleet{readsImages: true}, maxRounds: 3, sample: addedDelay(imageChat(largeBytes))},
			{name: "Delay beside 6 MB of new text", corpus: mixed, maxRounds: 3, sample: addedDelay(chat(largeBytes))},
		}},
		{"Saturation, where higher is better. Clients and mocks run on the same machine", []measure{
			{name: "On one core", corpus: mixed, cores: "0", maxRounds: 3, sample: saturation},
			{name: "On two cores", corpus: mixed, cores: "0,1", maxRounds: 3, sample: saturation},
		}},
		{"Many streams and many workers", []measure{
			{name: "With 500 streams", fresh: true, maxRounds: 3, sample: openStreams(500)},
			{name: "With 5,000 streams", fresh: true, maxRounds: 3, sample: openStreams(5000)},
			manyWorkers,
			// nginx has no such pages, and sglang_router's hold other facts.
			{name: "With 1,000 workers", fleet: fleet{workers: 1000}, withoutPeers: true, maxRounds: 3, sample: operatorPages},
		}},
	}
}

const largeBytes = 6_000_000

func chats(size, count int) sampler { return traffic{chatAPI, count, chat(size), false}.cpu }

// agentTurns times the turns with 71 to 89 tool results.
func agentTurns(a api, d dialect, sessions int) sampler {
	return traffic{a, sessions, agentSession(d, 70, 89), true}.cpu
}
