package chattemplate

import (
	"errors"
	"fmt"
	"regexp"
	"strings"

	"github.com/ardanlabs/jinja"
)

// conversion has a name, flags with a width, a precision and a type. A longer width matches no type, so it is an error.
var conversion = regexp.MustCompile(`(?s)%(?:\((\w*)\))?([-+ 0]*\d{0,3})(\.\d{1,3})?(.?)`)

// format is the filter of that name, which is Python's % on a string.
func format(r *rendering, args []jinja.Value, kwargs map[string]jinja.Value) (jinja.Value, error) {
	var out strings.Builder
	rest, values := str(args[0]), args[1:]
	for {
		at := conversion.FindStringSubmatch(rest)
		if at == nil {
			break
		}
		before, after, _ := strings.Cut(rest, at[0])
		text := "%"
		if at[0] != "%%" {
			value, found := kwargs[at[1]]
			if at[1] == "" && len(values) > 0 {
				value, values, found = values[0], values[1:], true
			}
			if !found {
				return emptyString, errors.New("format has too few arguments")
			}
			var err error
			if text, err = formatValue(value, at[2], at[3], at[4]); err != nil {
				return emptyString, err
			}
		}
		if err := r.meter.charge(bytesPerStep + len(before) + len(text)); err != nil {
			return emptyString, err
		}
		if out.Len()+len(text) > r.meter.limits.outputBytes() {
			return emptyString, ErrTooMuchWork
		}
		out.WriteString(before)
		out.WriteString(text)
		rest = after
	}
	if len(values) > 0 {
		return emptyString, errors.New("format has too many arguments")
	}
	return jinja.NewString(out.String() + rest), r.meter.charge(len(rest))
}

func formatValue(v jinja.Value, width, precision, kind string) (string, error) {
	number := 0.0
	switch {
	case v.IsInt():
		number = float64(v.AsInt())
	case v.IsNumber():
		number = v.AsFloat()
	case v.IsBool() && v.IsTruthy():
		number = 1
	}
	switch isNumber := v.IsNumber() || v.IsBool(); {
	case kind == "s":
		return fmt.Sprintf("%"+strings.TrimLeft(width, "0")+precision+"s", str(v)), nil
	case kind == "r":
		list := str(jinja.NewList([]jinja.Value{v}))
		return formatValue(jinja.NewString(list[1:len(list)-1]), width, precision, "s")
	case isNumber && strings.ContainsAny(kind, "dixXo"):
		whole := int64(number)
		if v.IsInt() {
			whole = v.AsInt()
		}
		return fmt.Sprintf("%"+width+precision+strings.ReplaceAll(kind, "i", "d"), whole), nil
	case isNumber && (kind == "f" || kind == "e"):
		return fmt.Sprintf("%"+width+precision+kind, number), nil
	}
	return "", fmt.Errorf("format cannot write that value as %%%s", kind)
}
