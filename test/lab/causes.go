package lab

import (
	"encoding/json"
	"errors"
	"reflect"
	"regexp"
	"slices"

	"github.com/quorate-io/quorate/internal/admin"
	"github.com/quorate-io/quorate/internal/agent/api"
	"github.com/quorate-io/quorate/internal/cluster"
	"github.com/quorate-io/quorate/internal/pki"
	"github.com/quorate-io/quorate/internal/plan/messages"
	"github.com/quorate-io/quorate/internal/reason"
)

// CountCauses returns how many of r and its nested causes have code, and every non-zero field of args.
func CountCauses(r reason.Reason, code reason.Code, args reason.Args) (count int) {
	if r.Code == code && containsArgs(r.Args, args) {
		count++
	}
	for _, cause := range r.Causes {
		count += CountCauses(cause, code, args)
	}
	return count
}

func containsArgs(got, want reason.Args) bool {
	for field, value := range reflect.ValueOf(want).Fields() {
		if !value.IsZero() && !value.Equal(reflect.ValueOf(got).FieldByIndex(field.Index)) {
			return false
		}
	}
	return true
}

// HasSpares reports whether the leader's agent finds the cluster healthy, with exactly spareCount usable spares.
func HasSpares(s admin.Status, spareCount int) bool {
	healthy := s.Cause.Find(reason.Healthy)
	return healthy.IsSet() && healthy.Args.Count == spareCount
}

// WaitForSpares waits until the cluster is healthy with exactly voterCount voters and spareCount usable spares.
func (c *Cluster) WaitForSpares(voterCount, spareCount int) admin.Status {
	c.t.Helper()
	description := messages.Render(reason.Healthy.With(reason.Args{Total: voterCount, Count: spareCount}))
	return c.WaitForStatus(description, func(s admin.Status) bool {
		return HasSpares(s, spareCount) && s.Cause.Find(reason.Healthy).Args.Total == voterCount
	})
}

// WaitForCause waits until the cause of the status includes all of codes.
func (c *Cluster) WaitForCause(codes ...reason.Code) admin.Status {
	c.t.Helper()
	return c.WaitForStatus("the cause "+string(codes[0]), func(s admin.Status) bool {
		return !slices.ContainsFunc(codes, func(code reason.Code) bool { return !s.Cause.Has(code) })
	})
}

// WaitForCauseWith waits until the cause of the status includes code with every non-zero field of args.
func (c *Cluster) WaitForCauseWith(code reason.Code, args reason.Args) admin.Status {
	c.t.Helper()
	return c.WaitForStatus("the cause "+string(code)+": "+messages.Render(code.With(args)), func(s admin.Status) bool { return CountCauses(s.Cause, code, args) > 0 })
}

// WaitForReport returns the first report of a that satisfies condition. It fetches the report from the agent's own
// host, so network faults do not affect it.
func (c *Cluster) WaitForReport(a *Agent, description string, condition func(*cluster.Report) bool) (report *cluster.Report) {
	c.t.Helper()
	client := a.Host.NewHTTPClient(pki.NewAgentClientConfig(c.TLS))
	WaitUntil(c.t, a.Host.Name+" to report "+description, func() error {
		response, err := client.Get(c.Naming.Scheme() + "://" + a.Host.Addr(cluster.DefaultPorts.Agent) + api.ReportPath)
		if err != nil {
			return err
		}
		defer response.Body.Close()
		report = new(cluster.Report)
		if err := json.NewDecoder(response.Body).Decode(report); err != nil || condition(report) {
			return err
		}
		return errors.New(report.Reason)
	})
	return report
}

var placeholderPattern = regexp.MustCompile(`\x00|0s?`)

// WaitForLoggedCause waits until the process has logged a reason with code, which may have lasted only a moment. It
// searches for the longest literal part of the code's template, so rewording the message does not affect it.
func (p *Process) WaitForLoggedCause(code reason.Code) {
	p.host.lab.t.Helper()
	const placeholder = "\x00"
	args := reason.Args{
		Member: placeholder, Other: placeholder, Machine: placeholder, ID: placeholder, Name: placeholder,
		Version: placeholder, Required: placeholder, Detail: placeholder,
	}
	text := messages.Render(code.With(args, reason.External(placeholder), reason.External(placeholder)))
	p.WaitForOutput(slices.MaxFunc(placeholderPattern.Split(text, -1), func(a, b string) int { return len(a) - len(b) }))
}
