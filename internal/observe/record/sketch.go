package record

// Sketch is how a prompt compared with the model's earlier ones when it
// arrived. Its lengths are in the router's own tokens, like PromptTokens.
type Sketch struct {
	// Compared is false if the prompt was passed over, because prompts came too fast.
	Compared bool
	// OfBytes says that the tokens are estimates.
	OfBytes bool

	// SeenTokens is the longest start that an earlier prompt had.
	SeenTokens int
	// AnswerTokens is about where the last quoted answer starts, or zero.
	AnswerTokens int
	// Change is zero unless earlier text comes back after SeenTokens.
	Change Change

	// Keys are those of the prompt's blocks that are multiples of KeySampling,
	// in order. They could confirm a guessed prompt: never log or store them.
	Keys []uint64
	// BlockTokens is the length of a block. It varies with the text if OfBytes.
	BlockTokens int
	// SeenKeys counts the ones within SeenTokens.
	SeenKeys int

	// Withdraw takes a prompt that no worker computed out of the history. It may be nil.
	Withdraw func()
}

// KeySampling is the number of blocks for each of a Sketch's Keys.
const KeySampling = 8

// A Change is a small difference from an earlier prompt, after which the two go on alike.
type Change struct {
	// PositionTokens is where they differ, and EndTokens how far they are alike again.
	PositionTokens, EndTokens int
	Part                      Part
}

// A Part is one message of a chat, or its tools. It is zero for other prompts.
type Part struct {
	// Role is one of a few fixed words, never the client's own text.
	Role    string
	Message int
}

// ToolsRole is the Role of the Part that is a chat's tools.
const ToolsRole = "tools"
