package cli

import (
	"cmp"
	"crypto/tls"
	"os"
	"strings"

	"github.com/urfave/cli/v3"

	"github.com/quorate-io/quorate/internal/pki"
)

// connection holds the endpoints and credentials for connecting to a cluster.
type connection struct {
	// Endpoints are unparsed: URLs, host:port or srv://DOMAIN.
	Endpoints []string
	// TLS is nil under --insecure.
	TLS *tls.Config
	// Files are the paths that TLS was loaded from.
	Files          pki.ClientFiles
	User, Password string
}

func newConnectionFlags() []cli.Flag {
	return []cli.Flag{
		&cli.StringSliceFlag{Name: "endpoints", Usage: "the cluster, as a `LIST` of URLs, host:port or srv://DOMAIN (or ETCDCTL_ENDPOINTS)"},
		newPKIFlag("connect with ca.crt, client.crt and client.key from `DIR`"),
		&cli.StringFlag{Name: "cacert", TakesFile: true, Usage: "trust the CAs in `FILE` instead of the system's (or ETCDCTL_CACERT)"},
		&cli.StringFlag{Name: "cert", TakesFile: true, Usage: "client certificate `FILE` (or ETCDCTL_CERT)"},
		&cli.StringFlag{Name: "key", TakesFile: true, Usage: "key `FILE` of the client certificate (or ETCDCTL_KEY)"},
		&cli.StringFlag{Name: "user", Usage: "`NAME[:PASSWORD]` for etcd auth (or ETCDCTL_USER and ETCDCTL_PASSWORD)"},
		&cli.BoolFlag{Name: "insecure", Usage: "connect in plain text, without TLS"},
	}
}

func newPKIFlag(usage string) *cli.StringFlag {
	return &cli.StringFlag{Name: "pki", Usage: usage, TakesFile: true}
}

// readConnection reads the flags of newConnectionFlags. If no endpoints are set it uses defaultEndpoints, and fails if
// that is empty too.
func readConnection(cmd *cli.Command, defaultEndpoints ...string) (connection, error) {
	var conn connection
	var err error
	if conn.Endpoints, err = readEndpoints(cmd, defaultEndpoints); err != nil {
		return conn, err
	}
	if conn.User, conn.Password, err = readUser(cmd); err != nil {
		return conn, err
	}
	if conn.Files, err = readClientFiles(cmd); err != nil || cmd.Bool("insecure") {
		return conn, err
	}
	conn.TLS, err = conn.Files.Load()
	return conn, asUsageError(err)
}

// resolveEtcdctlFallback returns value or, if it is empty, the variable ETCDCTL_<name>. These variables have the lowest
// precedence because they often remain set in a shell, and must not override the cluster that --config names.
func resolveEtcdctlFallback(value, name string) string {
	return cmp.Or(value, os.Getenv("ETCDCTL_"+name))
}

// readRawEndpoints returns --endpoints, or else ETCDCTL_ENDPOINTS, as a comma-separated string.
func readRawEndpoints(cmd *cli.Command) string {
	return resolveEtcdctlFallback(strings.Join(cmd.StringSlice("endpoints"), ","), "ENDPOINTS")
}

func readEndpoints(cmd *cli.Command, defaults []string) ([]string, error) {
	rawEndpoints := readRawEndpoints(cmd)
	endpoints := strings.Fields(strings.ReplaceAll(cmp.Or(rawEndpoints, strings.Join(defaults, ",")), ",", " "))
	if len(endpoints) == 0 {
		return nil, usageErrorf("say where the cluster is, as in --endpoints srv://etcd.example.org or --endpoints 10.0.0.1:2379")
	}
	for _, endpoint := range endpoints {
		switch lower := strings.ToLower(endpoint); {
		case strings.Contains(endpoint, "@"):
			// The message omits the endpoint, which may contain a password, since errors end up in logs.
			return nil, usageErrorf("an endpoint has an @: give the user and password with --user, or ETCDCTL_USER")
		case strings.HasPrefix(lower, "http://") && !cmd.Bool("insecure"):
			return nil, usageErrorf("%s is plain text: use https://, or add --insecure", endpoint)
		case strings.HasPrefix(lower, "https://") && cmd.Bool("insecure"):
			return nil, usageErrorf("--insecure means plain text, but %s uses TLS: drop --insecure, and give --pki or --cacert to trust the server", endpoint)
		}
	}
	return endpoints, nil
}

func readUser(cmd *cli.Command) (user, password string, err error) {
	user, password, hasPassword := strings.Cut(resolveEtcdctlFallback(cmd.String("user"), "USER"), ":")
	if user != "" && !hasPassword {
		if password = resolveEtcdctlFallback("", "PASSWORD"); password == "" {
			return "", "", usageErrorf("user %q has no password: set ETCDCTL_PASSWORD, or give --user NAME:PASSWORD", user)
		}
	}
	return user, password, nil
}

func readClientFiles(cmd *cli.Command) (pki.ClientFiles, error) {
	dir := cmd.String("pki")
	files := pki.ClientFiles{CA: cmd.String("cacert"), Cert: cmd.String("cert"), Key: cmd.String("key")}
	hasFiles := files != pki.ClientFiles{}
	switch {
	case cmd.Bool("insecure") && (dir != "" || hasFiles):
		return files, usageErrorf("--insecure means plain text, which uses no certificates: drop it, or drop --pki, --cacert, --cert and --key")
	case cmd.Bool("insecure"):
		return files, nil
	case dir != "" && hasFiles:
		return files, usageErrorf("give either --pki, or --cacert, --cert and --key, not both")
	case dir != "":
		return pki.AdminFiles(dir), nil
	}
	files = pki.ClientFiles{CA: resolveEtcdctlFallback(files.CA, "CACERT"), Cert: resolveEtcdctlFallback(files.Cert, "CERT"), Key: resolveEtcdctlFallback(files.Key, "KEY")}
	if strings.Contains(files.CA+files.Cert+files.Key, "-----BEGIN") {
		// The error from opening the value as a file would contain the key.
		return files, usageErrorf("--cacert, --cert and --key take the names of files, not their content")
	}
	if (files.Cert == "") != (files.Key == "") {
		return files, usageErrorf("a client certificate needs both --cert and --key")
	}
	return files, nil
}
