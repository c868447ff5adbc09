package rfc2136

import (
	"crypto/hmac"
	"crypto/md5"
	"crypto/sha1"
	"crypto/sha256"
	"crypto/sha512"
	"encoding/base64"
	"encoding/hex"
	"errors"
	"fmt"
	"hash"
	"regexp"
	"strings"

	"github.com/miekg/dns"

	"github.com/quorate-io/quorate/internal/textfile"
)

// maxKeyFileBytes is hundreds of times a key's size, and prevents reading all of a large file at a wrong path.
const maxKeyFileBytes = 64 << 10

const hmacMD5 = "hmac-md5.sig-alg.reg.int."

var hashes = map[string]func() hash.Hash{
	hmacMD5: md5.New, dns.HmacSHA1: sha1.New, dns.HmacSHA224: sha256.New224,
	dns.HmacSHA256: sha256.New, dns.HmacSHA384: sha512.New384, dns.HmacSHA512: sha512.New,
}

// key is a TSIG key. Its secret is captured in a closure, so that it cannot be printed.
type key struct {
	file, name, algorithm string
	newMAC                func() hash.Hash
}

func (k key) String() string {
	return fmt.Sprintf("key %q from %s", strings.TrimSuffix(k.name, "."), k.file)
}

// Generate implements dns.TsigProvider.
func (k key) Generate(message []byte, _ *dns.TSIG) ([]byte, error) {
	mac := k.newMAC()
	_, err := mac.Write(message)
	return mac.Sum(nil), err
}

// Verify implements dns.TsigProvider.
func (k key) Verify(message []byte, signature *dns.TSIG) error {
	want, err := k.Generate(message, signature)
	if got, _ := hex.DecodeString(signature.MAC); err != nil || !hmac.Equal(got, want) {
		return dns.ErrSig
	}
	return nil
}

func readKey(path string) (key, error) {
	text, err := textfile.Read(path, maxKeyFileBytes)
	if err != nil {
		return key{}, fmt.Errorf("reading the TSIG key: %w", err)
	}
	k, err := parseKey(text)
	if err != nil {
		return key{}, fmt.Errorf(`%s: %w. It should hold what tsig-keygen prints: key "NAME" { algorithm hmac-sha256; secret "BASE64"; };`, path, err)
	}
	k.file = path
	return k, nil
}

// tokenPattern matches a comment, or else captures a quoted string, a word or a punctuation character. Comments start
// only between tokens, because base64 can contain two slashes.
var tokenPattern = regexp.MustCompile(`(?:#|//)[^\r\n]*|/\*(?s:.*?)\*/|("[^"]*"|[^\s\pZ{};"]+|[{};"])`)

// parseKey never quotes text in an error, since any token may be the secret.
func parseKey(text string) (key, error) {
	var tokens []string
	for _, match := range tokenPattern.FindAllStringSubmatch(text, -1) {
		if token := match[1]; token != "" && token != ";" {
			tokens = append(tokens, strings.Trim(token, `"`))
		}
	}
	// key NAME { FIELD VALUE FIELD VALUE }
	const tokenCount = 8
	switch {
	case len(tokens) == 0:
		return key{}, errors.New("the file holds no key")
	case len(tokens) < tokenCount || !strings.EqualFold(tokens[0], "key") || tokens[2] != "{" || tokens[7] != "}":
		return key{}, errors.New("the file is not a key statement with one algorithm and one secret")
	case len(tokens) > tokenCount:
		return key{}, errors.New("the file goes on after its first key, and must hold only the one to use")
	}
	fields := map[string]string{strings.ToLower(tokens[3]): tokens[4], strings.ToLower(tokens[5]): tokens[6]}
	return newKey(tokens[1], fields["algorithm"], fields["secret"])
}

func newKey(name, algorithm, encodedSecret string) (key, error) {
	if _, ok := dns.IsDomainName(name); !ok {
		return key{}, errors.New("the key's name is not a DNS name")
	}
	if algorithm = dns.CanonicalName(algorithm); algorithm == "hmac-md5." {
		algorithm = hmacMD5
	}
	newHash, ok := hashes[algorithm]
	if !ok {
		return key{}, errors.New("the algorithm is not hmac-sha256, -sha384, -sha512, -sha224, -sha1 or -md5")
	}
	secret, err := base64.StdEncoding.DecodeString(strings.Join(strings.Fields(encodedSecret), ""))
	if err != nil || len(secret) == 0 {
		return key{}, errors.New("the secret is missing or is not base64")
	}
	return key{name: dns.CanonicalName(name), algorithm: algorithm, newMAC: func() hash.Hash { return hmac.New(newHash, secret) }}, nil
}
