package redistest

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"os"
	"path/filepath"
	"testing"
	"time"
)

// Authority issues certificates for one test.
type Authority struct {
	File string
	Pool *x509.CertPool

	t    testing.TB
	root Certificate
}

// Certificate is one that has been issued, with its key.
type Certificate struct {
	CertFile, KeyFile string
	Pair              tls.Certificate
}

// NewAuthority returns one that nothing else trusts.
func NewAuthority(t testing.TB) *Authority {
	a := &Authority{t: t, Pool: x509.NewCertPool()}
	a.root = a.Issue("authority")
	a.File = a.root.CertFile
	a.Pool.AddCert(a.root.Pair.Leaf)
	return a
}

// Issue returns a certificate for name, as a server or a client.
func (a *Authority) Issue(name string) Certificate {
	must := func(err error) {
		if err != nil {
			a.t.Fatal(err)
		}
	}
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	must(err)
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: name}, DNSNames: []string{name},
		NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().Add(time.Hour),
	}
	issuer := a.root.Pair
	if issuer.Leaf == nil {
		template.IsCA, template.BasicConstraintsValid = true, true
		issuer = tls.Certificate{Leaf: template, PrivateKey: key}
	}
	certDER, err := x509.CreateCertificate(rand.Reader, template, issuer.Leaf, key.Public(), issuer.PrivateKey)
	must(err)
	keyDER, err := x509.MarshalPKCS8PrivateKey(key)
	must(err)

	dir := a.t.TempDir()
	c := Certificate{CertFile: filepath.Join(dir, "cert.pem"), KeyFile: filepath.Join(dir, "key.pem")}
	must(os.WriteFile(c.CertFile, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certDER}), 0o600))
	must(os.WriteFile(c.KeyFile, pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: keyDER}), 0o600))
	c.Pair, err = tls.LoadX509KeyPair(c.CertFile, c.KeyFile)
	must(err)
	return c
}

// StartTLS starts a server that also listens at TLSAddr, as name, and wants a
// client's certificate there.
func StartTLS(t testing.TB, authority *Authority, name string) *Server {
	t.Helper()
	own := authority.Issue(name)
	s := Start(t, "--tls-cert-file", own.CertFile, "--tls-key-file", own.KeyFile, "--tls-ca-cert-file", authority.File)
	Eventually(t, "a port for TLS", func() bool {
		s.TLSAddr = FreeAddr(t)
		return s.Do("CONFIG", "SET", "tls-port", port(s.TLSAddr)) == OK
	})
	return s
}
