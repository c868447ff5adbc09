package pki

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"slices"
	"time"

	"github.com/quorate-io/quorate/internal/cluster"
)

// Role is the authorization level of a client of the agent API.
type Role int

// The roles.
const (
	RoleNone  Role = iota
	RoleAgent      // It has a peer certificate.
	RoleAdmin      // It has a client certificate with AdminOrganization.
)

// peerServerName is the SNI with which agents request the peer certificate. It is never resolved.
const peerServerName = "peer.quorate.invalid"

// RoleOf returns the role of the client of a connection that was accepted with AgentServerConfig.
func (m *Machine) RoleOf(state tls.ConnectionState) Role {
	switch cas := m.trustedCAs(); {
	case cas[cluster.ForAgents].isRootOfAnyChain(state.VerifiedChains):
		return RoleAgent
	case cas[cluster.ForClients].isRootOfAnyChain(state.VerifiedChains) && isAdmin(state.PeerCertificates[0]):
		return RoleAdmin
	}
	return RoleNone
}

// AgentServerConfig returns the TLS configuration of the agent API. It presents the peer certificate to agents and the
// server certificate to other clients, and fails the handshake unless the client is an agent or an admin.
func (m *Machine) AgentServerConfig() *tls.Config {
	return &tls.Config{
		MinVersion:         tls.VersionTLS13,
		GetConfigForClient: func(*tls.ClientHelloInfo) (*tls.Config, error) { return m.newAgentServerConfig(m.trustedCAs()), nil },
	}
}

func (m *Machine) newAgentServerConfig(cas caBundles) *tls.Config {
	return &tls.Config{
		MinVersion: tls.VersionTLS13,
		ClientAuth: tls.RequireAndVerifyClientCert,
		ClientCAs:  newCertPool(slices.Concat(cas[cluster.ForAgents].certs, cas[cluster.ForClients].certs)),
		GetCertificate: func(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
			if hello.ServerName == peerServerName {
				return m.peer.current.Load().Certificate, nil
			}
			return m.server.current.Load().Certificate, nil
		},
		VerifyConnection: func(state tls.ConnectionState) error {
			if m.RoleOf(state) == RoleNone {
				return newNotAdminError("the client's certificate")
			}
			return nil
		},
	}
}

// PeerClientConfig returns the TLS configuration for dialing other agents by address.
func (m *Machine) PeerClientConfig() *tls.Config {
	config := m.newClientConfig(&m.peer)
	config.ServerName = peerServerName
	return config
}

// EtcdClientConfig returns the TLS configuration for dialing members' client ports by address, as an admin.
func (m *Machine) EtcdClientConfig() *tls.Config { return m.newClientConfig(&m.admin) }

// MemberClientConfig returns the TLS configuration for dialing members' peer ports by address.
func (m *Machine) MemberClientConfig() *tls.Config { return m.newClientConfig(&m.member) }

func (m *Machine) newClientConfig(id *identity) *tls.Config {
	return skipHostnameCheck(&tls.Config{
		MinVersion: tls.VersionTLS12,
		GetClientCertificate: func(*tls.CertificateRequestInfo) (*tls.Certificate, error) {
			return id.current.Load().Certificate, nil
		},
	}, func() *x509.CertPool { return m.trustedCAs()[id.role].pool })
}

// NewAgentClientConfig returns a copy of base for dialing agents by address or name. It returns nil, which means plain
// text, if base is nil. If base uses the system's CAs, which sign for anyone, the host name is still verified.
func NewAgentClientConfig(base *tls.Config) *tls.Config {
	if base == nil || base.RootCAs == nil {
		return base.Clone()
	}
	return skipHostnameCheck(base.Clone(), func() *x509.CertPool { return base.RootCAs })
}

// CheckAdmin returns the reason that agents would reject a client with config, which their TLS alert does not give. A
// nil config passes.
func CheckAdmin(config *tls.Config) error {
	switch {
	case config == nil:
		return nil
	case len(config.Certificates) == 0:
		return errors.New("agents accept only an admin certificate: give --pki, or --cacert, --cert and --key")
	case !isAdmin(config.Certificates[0].Leaf):
		return newNotAdminError("the client certificate")
	}
	return checkValidityPeriod("the client certificate", config.Certificates[0].Leaf, time.Now())
}

// skipHostnameCheck makes config accept any server certificate that roots signed, regardless of its names. Machines are
// dialed before they have a name, and at addresses that a user-provided certificate cannot list.
func skipHostnameCheck(config *tls.Config, roots func() *x509.CertPool) *tls.Config {
	config.InsecureSkipVerify = true // Replaced by the check below.
	config.VerifyConnection = func(state tls.ConnectionState) error {
		if _, err := verifyChain(state.PeerCertificates, roots(), x509.ExtKeyUsageServerAuth, time.Now()); err != nil {
			return &tls.CertificateVerificationError{UnverifiedCertificates: state.PeerCertificates, Err: err}
		}
		return nil
	}
	return config
}
