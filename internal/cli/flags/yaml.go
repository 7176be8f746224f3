package flags

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

const (
	versionKey  = "version"
	fileVersion = "1"
)

// ReadYAML fills the flags that are still unset from a file's contents: one
// mapping whose keys are flags' names, or version. Letter case and the choice
// between - and _ do not count. The flags named in barred may not be in it.
func (s *Set) ReadYAML(path string, contents []byte, barred ...string) error {
	file := yamlFile(plain(path))
	root, err := file.parse(contents)
	if err != nil {
		return err
	}
	if err := file.checkVersion(root); err != nil {
		return err
	}
	lines := map[*Flag]int{}
	for entry := range slices.Chunk(root.Content, 2) {
		key, value := entry[0], entry[1]
		name := fold(target(key).Value)
		if name == versionKey {
			continue
		}
		f, known := s.byName[name]
		switch {
		case !known:
			return s.unknownKey(file, key)
		case slices.Contains(barred, f.name):
			return Usagef("%s cannot be set in the file; remove it", file.origin(key, name))
		case lines[f] != 0:
			return Usagef("%s is also set on line %d; keep one", file.origin(key, name), lines[f])
		}
		lines[f] = key.Line
		if s.claim(f, file.origin(key, name)) {
			if err := file.assign(f, value); err != nil {
				return err
			}
		}
	}
	return nil
}

// leadingName stops short of a value that has run into its key, as in
// {api-key:secret}.
var leadingName = regexp.MustCompile(`^[\w-]*`)

func (s *Set) unknownKey(file yamlFile, key *yaml.Node) error {
	name := leadingName.FindString(target(key).Value)
	if s.byName[fold(name)] != nil {
		return Usagef("%s needs a colon and a space before its value", file.origin(key, name))
	}
	if why, refused := s.refusalOf(fold(name)); refused {
		return Usagef("%s: %s", file.origin(key, plain(name)), why)
	}
	unknown := file.origin(key, "unknown key "+Quote(name))
	if near, ok := s.nearestName(strings.TrimLeft(name, "-"), versionKey); ok {
		return Usagef("%s; did you mean %s?", unknown, near)
	}
	return Usagef("%s; the keys are the flags that '%s --help' lists, without their dashes", unknown, s.command)
}

// yamlFile is a file's path as errors show it.
type yamlFile string

func (y yamlFile) origin(node *yaml.Node, what string) string {
	return fmt.Sprintf("%s:%d: %s", y, node.Line, what)
}

// parse returns the file's one mapping.
func (y yamlFile) parse(contents []byte) (*yaml.Node, error) {
	var root *yaml.Node
	for decoder := yaml.NewDecoder(bytes.NewReader(contents)); ; {
		var document yaml.Node
		err := decoder.Decode(&document)
		switch {
		case errors.Is(err, io.EOF) && root == nil:
			// A file caught while it is rewritten must not read as "no workers and no keys".
			return nil, Usagef("%s has no settings; write at least \"version: 1\"", y)
		case errors.Is(err, io.EOF):
			return root, nil
		case err != nil:
			return nil, y.syntaxError(err)
		case len(document.Content) == 0 || isNull(document.Content[0]):
			continue
		case root != nil:
			return nil, Usagef("%s; remove the --- before it", y.origin(document.Content[0], "a second document starts"))
		}
		root = document.Content[0]
		if root.Kind != yaml.MappingNode {
			return nil, Usagef("%s; write lines such as \"port: 30000\"", y.origin(root, "not a mapping of keys to values"))
		}
	}
}

var syntaxProblem = regexp.MustCompile(`(?s)^(?:yaml: )?(?:line (\d+): )?(.*)`)

func (y yamlFile) syntaxError(err error) error {
	parts := syntaxProblem.FindStringSubmatch(err.Error())
	where, problem := string(y), parts[2]
	if parts[1] != "" {
		where += ":" + parts[1]
	}
	if strings.HasPrefix(problem, "unknown anchor") { // the one message that quotes the file
		problem = "a value starts with * but names no anchor"
	}
	return Usagef("%s: not valid YAML: %s; indent with spaces, and quote a value that starts with punctuation", where, problem)
}

// checkVersion comes first, since a later version's keys would be unknown.
func (y yamlFile) checkVersion(root *yaml.Node) error {
	for entry := range slices.Chunk(root.Content, 2) {
		if fold(target(entry[0]).Value) == versionKey && target(entry[1]).Value != fileVersion {
			return Usagef("%s: this release reads only version %s; write that, or use a later release", y.origin(entry[0], versionKey), fileVersion)
		}
	}
	return nil
}

func (y yamlFile) assign(f *Flag, value *yaml.Node) error {
	if f.arity != manyValues || target(value).Kind != yaml.SequenceNode {
		return y.assignItem(f, value)
	}
	for _, item := range target(value).Content {
		if err := y.assignItem(f, item); err != nil {
			return err
		}
	}
	return nil
}

func (y yamlFile) assignItem(f *Flag, item *yaml.Node) error {
	if f.pairSeparator != "" && target(item).Kind == yaml.MappingNode {
		return y.assignPairs(f, target(item))
	}
	if f.arity == manyValues && !f.secret && isNull(target(item)) {
		return nil // as when a template expands an empty list
	}
	text, err := y.text(f, item)
	if err != nil {
		return err
	}
	return f.assignText(y.origin(item, f.name), text)
}

func (y yamlFile) assignPairs(f *Flag, mapping *yaml.Node) error {
	for entry := range slices.Chunk(mapping.Content, 2) {
		key, err := y.text(f, entry[0])
		if err != nil {
			return err
		}
		if strings.Contains(key, f.pairSeparator) {
			return Usagef("%s has a name with %q in it; write each entry as \"name: value\"", y.origin(entry[0], f.name), f.pairSeparator)
		}
		value, err := y.text(f, entry[1])
		if err != nil {
			return err
		}
		if err := f.assign(y.origin(entry[0], f.name), key+f.pairSeparator+strings.TrimSpace(value)); err != nil {
			return err
		}
	}
	return nil
}

// text returns a scalar as it was written, so that a key such as 0123 or 1e5
// is not read as a number.
func (y yamlFile) text(f *Flag, node *yaml.Node) (string, error) {
	origin, node := y.origin(node, f.name), target(node)
	switch {
	case node.Kind != yaml.ScalarNode && f.arity == manyValues:
		return "", Usagef("%s takes a list of plain values; write each on a line of its own, as \"- %s\"", origin, f.placeholder)
	case node.Kind != yaml.ScalarNode:
		return "", Usagef("%s takes one value, not a list or a mapping; quote a value that has brackets or a colon", origin)
	case node.Style&yaml.TaggedStyle != 0 && node.Tag != "!!str":
		return "", Usagef("%s has a YAML tag, and none is read; quote a value that starts with !", origin)
	case isNull(node):
		return "", Usagef("%s has no value; give one, in quotes if it starts with punctuation, or remove the key", origin)
	}
	return node.Value, nil
}

// target follows an alias.
func target(node *yaml.Node) *yaml.Node {
	if node.Kind == yaml.AliasNode {
		return node.Alias
	}
	return node
}

func isNull(node *yaml.Node) bool { return node.Kind == yaml.ScalarNode && node.ShortTag() == "!!null" }
