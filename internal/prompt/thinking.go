package prompt

import (
	"regexp"
	"strings"

	"github.com/warmpath/warmpath/internal/prompt/pyjson"
)

// A thinkingSwitch is what SGLang sets for the thinking field of /v1/messages: a
// variable of the template, by its name, or one of these. The zero value sets nothing.
type thinkingSwitch string

const (
	enableThinking thinkingSwitch = "enable_thinking"
	plainThinking  thinkingSwitch = "thinking"
	bothSwitches   thinkingSwitch = "(both)"
	// These set reasoning_effort.
	mistralEffort thinkingSwitch = "medium/none"
	tekkenEffort  thinkingSwitch = "high/none"
	hunyuanEffort thinkingSwitch = "medium/no_think"
	hunyuan4      thinkingSwitch = "high/no_think"
)

// A reasoningParser is one of SGLang's. Its switch counts for a template that shows none.
type reasoningParser struct {
	usual thinkingSwitch
	// start and end go around earlier thinking, for a template that has no place for it.
	start, end string
}

var reasoningParsers = func() map[string]reasoningParser {
	parsers := map[string]reasoningParser{
		"apertus2509":     {"", "<|inner_prefix|>", "<|inner_suffix|>"},
		"beam":            {"", "<|channel|>analysis<|message|>", "<|end|><|start|>assistant"},
		"cohere_command4": {"", "<|START_THINKING|>", "<|END_THINKING|>"},
		"ernie55":         {enableThinking, "<ernie:think>", "</ernie:think>"},
		"gemma4":          {enableThinking, "<|channel>thought\n", "<channel|>"},
		"gpt-oss":         {"", "<|channel|>analysis<|message|>", "<|end|>"},
		"k2_horizon":      {"", "<ifm|think>", "</ifm|think>"},
		"kimi":            {"", "◁think▷", "◁/think▷"},
		"minimax-m3":      {"", "<mm:think>", "</mm:think>"},
		"mistral":         {mistralEffort, "[THINK]", "[/THINK]"},
		"muse":            {"", " to=self<|message|>", "<|eom|>"},
	}
	for usual, names := range map[thinkingSwitch]string{
		"":             "deepseek-r1 flint gigachat35 minimax-append-think step3 step3p5 step5",
		"reasoning":    "gigachat4",
		plainThinking:  "deepseek-v3 deepseek-v4 kimi_k2",
		enableThinking: "dots glm45 granite_thinking_parser interns1 ling3 mimo minimax nanbeige nemotron_3 poolside_v1 qwen3 qwen3-thinking qwen4 xing4_0",
		bothSwitches:   "iquest_q1",
		hunyuanEffort:  "hunyuan",
	} {
		for name := range strings.FieldsSeq(names) {
			parsers[name] = reasoningParser{usual, "<think>", "</think>"}
		}
	}
	return parsers
}()

// findThinkingSwitch follows SGLang, which looks for phrases in the template's source. The first that it finds decides.
func findThinkingSwitch(parser, template string) thinkingSwitch {
	has := func(phrases ...string) bool {
		for _, phrase := range phrases {
			if !strings.Contains(template, phrase) {
				return false
			}
		}
		return true
	}
	isHunyuan4 := has("reasoning_effort", "reasoning_mode_token", "no_think")
	switch usual := reasoningParsers[parser].usual; {
	case usual == hunyuanEffort && isHunyuan4:
		return hunyuan4
	case parser == "", parser == "flint", usual == hunyuanEffort, usual == bothSwitches:
		return usual
	case has("<ifm|think>", "<ifm|think_fast>", "reasoning_effort"), has("<|channel|>"),
		has(`<|im_start|>assistant\n<think>\n`) && !has("thinking"),
		has("[gMASK]<sop>", "Reasoning Effort:", "<arg_key>") && !has("enable_thinking"):
		return "" // the model always thinks
	case has("reasoning_effort", "[THINK]"):
		return mistralEffort
	case isHunyuan4:
		return ""
	case has("Reasoning effort is set to ", "preserve_thinking"), has("low_effort", "truncate_history_thinking"), enableThinking.hasDefaultIn(template):
		return enableThinking
	case plainThinking.hasDefaultIn(template):
		return plainThinking
	default:
		return usual
	}
}

// hasDefaultIn reports whether a template says what holds when the variable is not set.
func (s thinkingSwitch) hasDefaultIn(template string) bool {
	const phrases = `set X = X if X is defined else (true|.hybrid)|X is defined and (X is false|not X)|X is not defined or X|namespace\([^)]*X = true|` +
		`\bX \| d(efault)?\( (true \)|false)|if (not X is defined|X is not defined|X is undefined) -?%} {%-? set X = (true|false)`
	return regexp.MustCompile("(?i)" + strings.NewReplacer("X", string(s), " ", `\s*`).Replace(phrases)).MatchString(template)
}

func (s thinkingSwitch) set(c *chat, on bool) {
	switch effortOn, effortOff, isEffort := strings.Cut(string(s), "/"); {
	case s == bothSwitches:
		c.defaultThinking(on)
	case isEffort && on:
		c.effort = pyjson.NewString(effortOn)
	case isEffort:
		c.effort = pyjson.NewString(effortOff)
	case s != "":
		c.kwargs = c.kwargs.With(string(s), pyjson.NewBool(on))
	}
}
