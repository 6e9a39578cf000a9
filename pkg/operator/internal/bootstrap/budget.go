package bootstrap

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"text/template"
	"text/template/parse"
	"time"
)

// These are far above what it takes to write 32 KiB of user data.
const (
	// maxSteps is how much of a template may be run, counting each loop's body each time round.
	maxSteps = 1 << 20
	// maxDepth bounds the stack. A branch or a parenthesis is one deep. A loop counts for more, because an error passes
	// through open loops by panicking again at each, which takes time in the square of their number.
	maxDepth, loopDepth, callDepth = 4000, 40, 4
	// stepsPerNode is the cost of an action, beside one step for each of its characters.
	stepsPerNode = 10
	// maxFunctionBytes is how much text all calls of functions may work on, and maxResultBytes what one may return.
	maxFunctionBytes = 256 * MaxUserDataBytes
	maxResultBytes   = 8 * MaxUserDataBytes
	// maxRenderTime is for steps that are few but slow. The other limits do not depend on how busy the machine is.
	maxRenderTime = 5 * time.Second
)

// overBudget is what a template did too much of.
type overBudget string

func (e overBudget) Error() string { return string(e) }

const (
	errTooManySteps overBudget = "runs for too long: look for a loop over a large number, or loops within loops"
	errTooDeep      overBudget = "nests too deeply: look for a template that calls itself"
	errTooMuchText  overBudget = "builds too much text in its functions: look for a large width or indent, or a value that grows in a loop"
)

// budget bounds the time and the memory of one run of a user's template.
//
// text/template takes no context, and a goroutine cannot be stopped. A limit on the output misses a loop that writes
// nothing, and a variable that is doubled. But a function's error ends a run. So each loop and each template is made
// to begin with a call that counts it, and each function that makes text is charged before it allocates.
type budget struct {
	steps, depth, bytes int
	deadline            time.Time
}

// executeTemplate parses and runs a template within a budget of its own.
func executeTemplate(out io.Writer, text string, data templateData) error {
	b := &budget{deadline: time.Now().Add(maxRenderTime)}
	parsed, err := template.New("template").Option("missingkey=error").Funcs(b.functions()).Parse(text)
	if err != nil {
		return err
	}
	for _, defined := range parsed.Templates() {
		steps, depth := countLoops(defined.Root)
		defined.Root.Nodes = slices.Concat(
			[]parse.Node{call("step", stepsPerNode+steps), call("enter", callDepth+depth)}, defined.Root.Nodes, []parse.Node{call("enter", -callDepth-depth)})
	}
	// These are added after parsing, so that no template can name them.
	return parsed.Funcs(template.FuncMap{"step": b.step, "enter": b.enter}).Execute(out, data)
}

// countLoops makes the loops in a list count themselves. It returns the steps of the rest, and the depth of it all.
func countLoops(list *parse.ListNode) (steps, depth int) {
	if list == nil {
		return 0, 0
	}
	for _, node := range list.Nodes {
		var action string
		var branch parse.BranchNode
		switch node := node.(type) {
		case *parse.ActionNode, *parse.TemplateNode:
			action = node.String()
		case *parse.IfNode:
			action, branch = node.Pipe.String(), node.BranchNode
		case *parse.WithNode:
			action, branch = node.Pipe.String(), node.BranchNode
		case *parse.RangeNode:
			action, branch = node.Pipe.String(), node.BranchNode
		}
		bodySteps, bodyDepth := countLoops(branch.List)
		elseSteps, elseDepth := countLoops(branch.ElseList)
		level := 1
		if node.Type() == parse.NodeRange {
			branch.List.Nodes = slices.Insert(branch.List.Nodes, 0, call("step", stepsPerNode+bodySteps))
			bodySteps, level = 0, loopDepth
		}
		steps += stepsPerNode + len(action) + bodySteps + elseSteps
		depth = max(depth, level+max(strings.Count(action, "("), bodyDepth, elseDepth))
	}
	return steps, depth
}

// call is the action {{function n}}.
func call(function string, n int) parse.Node {
	argument := &parse.NumberNode{NodeType: parse.NodeNumber, IsInt: true, Int64: int64(n), Text: strconv.Itoa(n)}
	command := &parse.CommandNode{NodeType: parse.NodeCommand, Args: []parse.Node{parse.NewIdentifier(function), argument}}
	return &parse.ActionNode{NodeType: parse.NodeAction, Pipe: &parse.PipeNode{NodeType: parse.NodePipe, Cmds: []*parse.CommandNode{command}}}
}

func (b *budget) step(steps int) (string, error) {
	if b.steps += steps; b.steps > maxSteps || time.Now().After(b.deadline) {
		return "", errTooManySteps
	}
	return "", nil
}

// enter is given a negative depth on the way out.
func (b *budget) enter(depth int) (string, error) {
	if b.depth += depth; b.depth > maxDepth {
		return "", errTooDeep
	}
	return "", nil
}

// functions are ours, and those of text/template's own that make text.
func (b *budget) functions() template.FuncMap {
	builtin := func(function func(...any) string) func(...any) (string, error) {
		return func(values ...any) (string, error) {
			return b.build(0, values, func() string { return function(values...) })
		}
	}
	return template.FuncMap{
		"print": builtin(fmt.Sprint), "println": builtin(fmt.Sprintln),
		"html": builtin(template.HTMLEscaper), "js": builtin(template.JSEscaper), "urlquery": builtin(template.URLQueryEscaper),
		"printf": b.printf,
		// Single quotes hold any text in any POSIX shell, line breaks included.
		"shellQuote": func(text string) (string, error) {
			return b.build(len(text), nil, func() string { return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'" })
		},
		// JSON is YAML too, and needs no indenting.
		"toJSON": func(value any) (string, error) {
			text, err := json.Marshal(value)
			if err != nil {
				return "", err
			}
			return b.build(len(text), nil, func() string { return string(text) })
		},
		"base64": func(text string) (string, error) {
			return b.build(len(text), nil, func() string { return base64.StdEncoding.EncodeToString([]byte(text)) })
		},
		"join": func(separator string, items []string) (string, error) {
			return b.build(len(separator)*len(items), []any{items}, func() string { return strings.Join(items, separator) })
		},
		"indent": func(spaces int, text string) (string, error) {
			spaces = min(spaces, MaxUserDataBytes)
			return b.build(len(text)+max(spaces, 0)*(1+strings.Count(text, "\n")), nil, func() string {
				margin := strings.Repeat(" ", spaces)
				return margin + strings.ReplaceAll(text, "\n", "\n"+margin)
			})
		},
	}
}

// build makes text if there is room for some bytes and for the values. Escaping can make it a few times longer than that.
func (b *budget) build(bytes int, values []any, text func() string) (string, error) {
	b.bytes += bytes
	for i := 0; i < len(values) && b.bytes <= maxFunctionBytes; i++ {
		b.bytes += len(fmt.Sprint(values[i]))
	}
	if b.bytes > maxFunctionBytes {
		return "", errTooMuchText
	}
	result := text()
	if len(result) > maxResultBytes {
		return "", errTooMuchText
	}
	return result, nil
}

var (
	// verbOptions matches a verb's flags, width, precision and index.
	verbOptions = regexp.MustCompile(`%[-+# 0-9.*\[\]]+`)
	digits      = regexp.MustCompile(`[0-9]+`)
)

// printf charges for the two ways in which a short format gives a long text: padding, and an index that repeats a value.
func (b *budget) printf(format string, values ...any) (string, error) {
	before := b.bytes
	if _, err := b.build(len(format), values, func() string { return "" }); err != nil {
		return "", err
	}
	size := b.bytes - before
	// A width pads each member of a list, a map or a struct, and a star takes the width from a value.
	members, widest := 1, 0
	for _, value := range values {
		switch v := reflect.ValueOf(value); {
		case v.CanInt():
			widest = max(widest, int(min(max(v.Int(), -v.Int()), maxFunctionBytes)))
		case v.CanUint():
			widest = max(widest, int(min(v.Uint(), maxFunctionBytes)))
		case v.Kind() != reflect.String && v.Kind() != reflect.Bool && !v.CanFloat():
			members = size
		}
	}
	extra := 0
	for _, options := range verbOptions.FindAllString(format, -1) {
		width := widest * strings.Count(options, "*")
		for _, number := range digits.FindAllString(options, -1) {
			n, _ := strconv.Atoi(number) // One that is out of range comes back as the largest.
			width += min(n, maxFunctionBytes)
		}
		if extra += min(width, maxFunctionBytes)*members + size*strings.Count(options, "["); extra > maxFunctionBytes {
			break
		}
	}
	return b.build(extra, nil, func() string { return fmt.Sprintf(format, values...) })
}
