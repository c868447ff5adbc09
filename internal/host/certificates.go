package host

import (
	"context"
	"os"
	"time"

	"github.com/quorate-io/quorate/internal/pki"
)

// CheckPKI verifies that --pki can provide this machine's certificates.
func (h *Host) CheckPKI(context.Context) error {
	if !h.Config.Naming.TLS {
		return nil
	}
	if err := pki.CheckMachine(h.Config.PKI, h.Config.Naming, h.getSize()); err != nil {
		return SettingError{Err: err}
	}
	return nil
}

// OpenCertificates sets Certificates, and stores them in the data directory.
func (h *Host) OpenCertificates() error {
	if !h.Config.Naming.TLS {
		return nil
	}
	hosts, err := h.DataDir.ReadUnmanagedHosts()
	if err != nil {
		return err
	}
	certificates, err := pki.OpenMachine(h.Config.PKI, h.DataDir.TLSPath(), h.Config.Naming, h.Machine.Addrs(), h.Config.CertLifetime, append(hosts, h.Config.ServerNames...)...)
	if err != nil {
		return err
	}
	h.useCertificates(certificates)
	return h.Certificates.SetClusterSize(h.getSize())
}

// IssueTemporaryCertificates sets Certificates without writing to the data directory.
func (h *Host) IssueTemporaryCertificates() error {
	if !h.Config.Naming.TLS {
		return nil
	}
	dir, err := os.MkdirTemp("", "quorate-adopt")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	certificates, err := pki.OpenMachine(h.Config.PKI, dir, h.Config.Naming, h.Machine.Addrs(), time.Hour)
	if err == nil {
		h.useCertificates(certificates)
	}
	return err
}

func (h *Host) useCertificates(m *pki.Machine) {
	h.Certificates, h.EtcdTLS, h.PeerTLS, h.MemberTLS = m, m.EtcdClientConfig(), m.PeerClientConfig(), m.MemberClientConfig()
}
