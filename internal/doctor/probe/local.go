package probe

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"io/fs"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"slices"

	"github.com/quorate-io/quorate/internal/doctor"
	"github.com/quorate-io/quorate/internal/doctor/etcdconf"
	"github.com/quorate-io/quorate/internal/pki"
)

// inspectLocalFiles examines the files that the settings of member name, if this is the member's machine. On any other
// machine, those paths hold another member's files or none.
func inspectLocalFiles(member etcdconf.Member, facts *doctor.Facts) doctor.Config {
	config := doctor.Config{Member: member}
	if !slices.ContainsFunc(config.URLs("initial-advertise-peer-urls"), func(u doctor.URL) bool {
		return !u.IsLocal() && slices.ContainsFunc(facts.ResolveURL(u), isOwnAddress)
	}) {
		return config
	}
	if dir := member.ResolveHostPath("data-dir"); dir != "" && member.IsUnset("wal-dir") {
		walFiles, err := os.ReadDir(filepath.Join(dir, "member", "wal"))
		if len(walFiles) == 0 && (err == nil || errors.Is(err, fs.ErrNotExist)) {
			config.EmptyDataDir = dir
		}
	}
	for _, role := range []doctor.Role{doctor.RoleClient, doctor.RolePeer} {
		if file, ok := readCertificate(member, role); ok {
			config.Files = append(config.Files, file)
		}
	}
	return config
}

func isOwnAddress(addr netip.Addr) bool {
	interfaceAddrs, _ := net.InterfaceAddrs() // On error, no member is considered local.
	return slices.ContainsFunc(interfaceAddrs, func(a net.Addr) bool {
		prefix, err := netip.ParsePrefix(a.String())
		return err == nil && prefix.Addr() == addr
	})
}

func readCertificate(member etcdconf.Member, role doctor.Role) (doctor.CertificateFile, bool) {
	prefix := doctor.FlagPrefix(role)
	paths := pki.ClientFiles{
		CA: member.ResolveHostPath(prefix + "trusted-ca-file"), Cert: member.ResolveHostPath(prefix + "cert-file"), Key: member.ResolveHostPath(prefix + "key-file"),
	}
	file := doctor.CertificateFile{Role: role, Setting: member.Settings[prefix+"cert-file"]}
	if paths.Cert == "" || paths.Key == "" {
		return file, false
	}
	config, err := paths.Load()
	if err != nil {
		file.Problem = cmp.Or(errors.Unwrap(err), err).Error() // Unwrap removes the wording that is specific to a client's files.
		// etcd's user may be able to read files that the current user cannot.
		return file, !errors.Is(err, fs.ErrPermission)
	}
	file.Chain, file.Roots = parseChain(config), config.RootCAs
	return file, true
}

func parseChain(config *tls.Config) (chain []*x509.Certificate) {
	for _, pair := range config.Certificates {
		chain, _ = x509.ParseCertificates(slices.Concat(pair.Certificate...)) // Loading the key pair has already parsed them.
	}
	return chain
}
