package pki

import (
	"bytes"
	"crypto"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"fmt"

	"github.com/quorate-io/quorate/internal/textfile"
)

// maxFileSize is several times the size of a bundle of every public CA.
const maxFileSize = 1 << 20

const (
	certificateBlock = "CERTIFICATE"
	keyBlock         = "PRIVATE KEY"
)

func readText(path string) ([]byte, error) {
	text, err := textfile.Read(path, maxFileSize)
	return []byte(text), err
}

// readCertificates returns at least one certificate, in the file's order.
func readCertificates(path string) ([]*x509.Certificate, error) {
	text, err := readText(path)
	if err != nil {
		return nil, err
	}
	return parseCertificates(path, text)
}

func parseCertificates(path string, text []byte) ([]*x509.Certificate, error) {
	var certs []*x509.Certificate
	for block, rest := pem.Decode(text); block != nil; block, rest = pem.Decode(rest) {
		if block.Type != certificateBlock {
			continue
		}
		cert, err := x509.ParseCertificate(block.Bytes)
		if err != nil {
			return nil, fmt.Errorf("%s holds a damaged certificate: %w", path, err)
		}
		certs = append(certs, cert)
	}
	// pem.Decode skips malformed blocks, which would silently drop a CA from a bundle.
	if bytes.Count(text, []byte("-----BEGIN "+certificateBlock+"-----")) > len(certs) {
		return nil, fmt.Errorf("%s holds a damaged certificate: it is truncated, indented or not base64, so copy it again", path)
	}
	if len(certs) == 0 {
		return nil, fmt.Errorf("%s holds no certificate: it must be PEM, starting with -----BEGIN CERTIFICATE-----", path)
	}
	return certs, nil
}

// readPair reads a certificate, the intermediates that follow it, and its key.
func readPair(certPath, keyPath string) (*tls.Certificate, error) {
	chain, err := readCertificates(certPath)
	if err != nil {
		return nil, err
	}
	key, err := readText(keyPath)
	if err != nil {
		return nil, err
	}
	pair, err := tls.X509KeyPair(encodeCertificates(extractDER(chain)...), key)
	if err != nil {
		return nil, fmt.Errorf("%s is not the key of the first certificate in %s, in PEM without a passphrase: %w", keyPath, certPath, err)
	}
	return &pair, nil
}

// readSigner reads the key at keyPath and the matching certificate from the bundle at bundlePath. The key alone
// therefore selects the signing CA, and changing the signer takes one write.
func readSigner(bundlePath, keyPath string) (*tls.Certificate, error) {
	bundle, err := readCertificates(bundlePath)
	if err != nil {
		return nil, err
	}
	key, err := readText(keyPath)
	if err != nil {
		return nil, err
	}
	signer, err := findSigner(bundle, key)
	if err != nil {
		return nil, fmt.Errorf("%s is not the key of a certificate in %s, in PEM without a passphrase: %w", keyPath, bundlePath, err)
	}
	return signer, nil
}

func findSigner(bundle []*x509.Certificate, key []byte) (*tls.Certificate, error) {
	var pair tls.Certificate
	var err error
	for _, cert := range bundle {
		if pair, err = tls.X509KeyPair(encodeCertificates(cert.Raw), key); err == nil {
			return &pair, nil
		}
	}
	return nil, err
}

// readPKCS8Key reads a key that encodeKey wrote.
func readPKCS8Key(path string) (crypto.Signer, error) {
	text, err := readText(path)
	if err != nil {
		return nil, err
	}
	if block, _ := pem.Decode(text); block != nil {
		key, _ := x509.ParsePKCS8PrivateKey(block.Bytes) // On failure key is nil, which is not a Signer.
		if signer, ok := key.(crypto.Signer); ok {
			return signer, nil
		}
	}
	return nil, fmt.Errorf("%s has no certificate beside it and is not a PKCS #8 key: put the certificate back, or move the key away", path)
}

func encodeKey(key crypto.PrivateKey) ([]byte, error) {
	der, err := x509.MarshalPKCS8PrivateKey(key)
	if err != nil {
		return nil, err
	}
	return pem.EncodeToMemory(&pem.Block{Type: keyBlock, Bytes: der}), nil
}

func encodeCertificates(chain ...[]byte) []byte {
	var text []byte
	for _, der := range chain {
		text = append(text, pem.EncodeToMemory(&pem.Block{Type: certificateBlock, Bytes: der})...)
	}
	return text
}

func encodePair(pair *tls.Certificate) ([]byte, error) {
	key, err := encodeKey(pair.PrivateKey)
	return append(encodeCertificates(pair.Certificate...), key...), err
}

func extractDER(certs []*x509.Certificate) [][]byte {
	raw := make([][]byte, len(certs))
	for i, cert := range certs {
		raw[i] = cert.Raw
	}
	return raw
}

func newCertPool(certs []*x509.Certificate) *x509.CertPool {
	pool := x509.NewCertPool()
	for _, cert := range certs {
		pool.AddCert(cert)
	}
	return pool
}
