// Package traits lists the ways in which engines, and their releases, differ in
// turning a chat into text. An engine's package says which apply to a worker.
package traits

// Rendering is zero for a worker that renders chats in the way that package prompt takes as usual.
type Rendering struct {
	// VLLM says that chats take vLLM's steps, which differ from SGLang's throughout. It goes with no other trait.
	VLLM bool

	// Multimodal says that the worker serves a model that reads media. If its tokenizer puts a BOS before
	// raw text, it tokenizes every rendered chat as raw text, and so with a second BOS.
	Multimodal bool

	// BareTools gives the template each tool's function, without the wrapper that names its type.
	BareTools bool
	// ReordersToolKeys puts a tool's keys in a fixed order, not the client's.
	ReordersToolKeys bool
	// NoDeferLoading drops a tool's defer_loading. NullDeferLoading writes it even if it is not set.
	NoDeferLoading, NullDeferLoading bool
	// KeepsSchemaTypes and KeepsNestedDefinitions leave those parts of a tool's schema unrepaired.
	KeepsSchemaTypes, KeepsNestedDefinitions bool
	// KeepsToolResultParts does not join the text parts of a tool's result.
	KeepsToolResultParts bool

	// KeepsFinalAssistant leaves a last message of the assistant's as it is.
	KeepsFinalAssistant bool
	// DropsFinalReasoning makes no exception for one that has reasoning.
	DropsFinalReasoning bool
	// DropsPhase and DropsPrefix hide those members of a message from the template.
	DropsPhase, DropsPrefix bool

	// KeepsThinkingParts does not fold a message's thinking parts into its reasoning.
	KeepsThinkingParts bool
	// EffortLeavesThinking says that reasoning_effort does not turn thinking on.
	EffortLeavesThinking bool
	// IgnoresReasoningAlias and IgnoresThinkingField pass over a message's "reasoning" and a request's "thinking".
	IgnoresReasoningAlias, IgnoresThinkingField bool

	// ConvertsOtherwise says that its chats for /v1/messages, /v1/responses and DeepSeek
	// V3.2 may differ from ours. Ours are close enough to route by, and do not count as exact.
	ConvertsOtherwise bool
	// WritesV4 says that it writes DeepSeek V4's format itself, not with DeepSeek's library. WritesV4Otherwise is as ConvertsOtherwise.
	WritesV4, WritesV4Otherwise bool
	// ShowsV4Tools says that tool_choice "none" is known not to hide V4's tools.
	ShowsV4Tools bool
}
