package gateway

import (
	"context"
	"crypto/x509"
	"fmt"
	"log/slog"
	"time"
)

// noticeKind identifies a persistent condition, which is logged only when it begins or changes. Its value is the log
// message.
type noticeKind string

const (
	noticeDNS      noticeKind = "a look-up failed: retrying, and keeping any known addresses"
	noticeSelf     noticeKind = "an endpoint is the gateway's own address, and is not used"
	noticeClusters noticeKind = "THE ENDPOINTS BELONG TO DIFFERENT CLUSTERS"
	noticeNames    noticeKind = "a member's certificate covers neither the gateway's address nor localhost, " +
		"so clients that verify either cannot connect: add the address to the certificate"
	noticeAuth noticeKind = "etcd auth hides the leader and the member list, so --route leader spreads and no members are learned: " +
		"give a valid --user, or the certificate of an etcd user"
)

// setNotice logs a condition unless cause is the one last logged for kind. A nil cause clears the condition.
func (g *Gateway) setNotice(kind noticeKind, cause error) {
	if cause == nil {
		delete(g.notices, kind)
		return
	}
	if g.notices[kind] == cause.Error() {
		return
	}
	g.notices[kind] = cause.Error()
	level := slog.LevelWarn
	if kind == noticeClusters {
		level = slog.LevelError
	}
	g.log.Log(context.Background(), level, string(kind), "cause", cause)
}

// checkCertificateNames warns if certificate covers neither the gateway's address nor localhost. Probes do not detect
// that, because they verify the member's own name. It checks only a loopback listener; otherwise the name that clients
// dial is unknown.
func (g *Gateway) checkCertificateNames(certificate *x509.Certificate, host string) {
	listenIP := g.addr.Addr().Unmap()
	if listenIP.IsLoopback() && certificate.VerifyHostname(listenIP.String()) != nil && certificate.VerifyHostname("localhost") != nil {
		g.setNotice(noticeNames, fmt.Errorf("%s has no certificate for %s", host, listenIP))
	}
}

// logRateLimited logs at most one error per second about rejected clients.
func (g *Gateway) logRateLimited(now time.Time, message string, attributes ...any) {
	if now.Sub(g.lastErrorLogAt) >= time.Second {
		g.lastErrorLogAt = now
		g.log.Error(message, attributes...)
	}
}

var stateMessages = map[state]string{
	stateServing: "member is serving",
	stateUnchecked: "member is UNCHECKED: the gateway sees only that it answers a TLS handshake, and cannot tell if it is " +
		"cut off, a learner or of another cluster; give --pki, or --cacert with a --cert and --key that the member accepts",
	stateStopped: "member is stopping or down: it gets no new connections",
	stateFailed:  "member serves no linearizable reads, while others do",
	stateLearner: "member is a learner, and gets no clients",
	stateCorrupt: "member has raised the CORRUPT alarm, and gets no clients",
	stateForeign: "member is not in the gateway's cluster, and gets no clients",
}

func (g *Gateway) logState(m *member, s state) {
	attributes, level := m.logAttrs(), slog.LevelWarn
	if s == stateServing || s == stateLearner {
		level = slog.LevelInfo
	}
	if m.lastErr != nil {
		attributes = append(attributes, "cause", m.lastErr)
	}
	g.log.Log(context.Background(), level, stateMessages[s], attributes...)
}

func (m *member) logAttrs() []any {
	attributes := []any{"host", m.endpoint.Host, "address", m.addr}
	if m.report.cluster != 0 {
		attributes = append(attributes, "member", m.report.id, "cluster", m.report.cluster)
	}
	return attributes
}
