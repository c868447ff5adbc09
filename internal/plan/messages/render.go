// Package messages has the text of every reason. No package that makes decisions may import it.
package messages

import (
	"maps"
	"os"
	"strconv"
	"strings"

	"github.com/quorate-io/quorate/internal/cluster"
	"github.com/quorate-io/quorate/internal/reason"
)

// catalog maps each code to its template. A template refers to a field of reason.Args as $member or ${member}, to the
// causes as $1 and $2, to all of them as $list ("a, b and c") or $sequence ("a; b; c"), and to Count with a noun as ${count:voter}.
var catalog = func() map[reason.Code]string {
	all := map[reason.Code]string{}
	for _, part := range parts {
		maps.Copy(all, part)
	}
	return all
}()

// Render returns the text of r, or "" for the zero Reason. For a code from a later release it returns the code.
func Render(r reason.Reason) string {
	template, isKnown := catalog[r.Code]
	if !isKnown {
		return string(r.Code)
	}
	return os.Expand(template, func(name string) string { return expand(r, name) })
}

func expand(r reason.Reason, name string) string {
	if index, err := strconv.Atoi(name); err == nil {
		if index > len(r.Causes) {
			return ""
		}
		return Render(r.Causes[index-1])
	}
	if name == "list" || name == "sequence" {
		causes := make([]string, len(r.Causes))
		for i, cause := range r.Causes {
			causes[i] = Render(cause)
		}
		if name == "sequence" || len(causes) < 2 {
			return strings.Join(causes, "; ")
		}
		return strings.Join(causes[:len(causes)-1], ", ") + " and " + causes[len(causes)-1]
	}
	name, noun, hasNoun := strings.Cut(name, ":")
	value := formatArg(r.Args, name)
	switch {
	case !hasNoun:
		return value
	case value == "1":
		return value + " " + noun
	}
	return value + " " + noun + "s"
}

func formatArg(args reason.Args, name string) string {
	switch name {
	case "member":
		return args.Member
	case "other":
		return args.Other
	case "machine":
		return args.Machine
	case "id":
		return args.ID
	case "name":
		return args.Name
	case "version":
		return args.Version
	case "required":
		return args.Required
	case "detail":
		return args.Detail
	case "count":
		return strconv.Itoa(args.Count)
	case "total":
		return strconv.Itoa(args.Total)
	case "needed":
		return strconv.Itoa(args.Needed)
	case "generation":
		return strconv.FormatUint(args.Generation, 10)
	case "revision":
		return strconv.FormatInt(args.Revision, 10)
	case "duration":
		return args.Duration.String()
	}
	return ""
}

// Error is a reason as an error.
type Error struct{ Reason reason.Reason }

func (e Error) Error() string { return Render(e.Reason) }

// AsError returns r as an Error, or nil for the zero Reason.
func AsError(r reason.Reason) error {
	if !r.IsSet() {
		return nil
	}
	return Error{r}
}

// AddText returns a copy of r in which each typed reason also has its text, for people and for agents with protocol 0.
func AddText(r *cluster.Report) *cluster.Report {
	rendered := *r
	rendered.Reason, rendered.DNS.Error, rendered.Maintenance.StartBlocker = Render(r.Cause), Render(r.DNS.Blocker), Render(r.Maintenance.StartBlockerCause)
	return &rendered
}
