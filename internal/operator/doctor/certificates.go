package doctor

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/heatsink/heatsink/config"
	"github.com/heatsink/heatsink/internal/redis/certs"
)

// expiryWarning is how long before a certificate expires doctor starts to warn. A short-lived certificate
// is presumably renewed automatically, so the warning comes only in the last fifth of its life, if that is
// shorter.
const expiryWarning = 14 * 24 * time.Hour

func checkCertificates(s *survey) assessment {
	v := assessment{okText: "none to check"}
	var first time.Time
	checkDates := func(cert *x509.Certificate, whose, lost string, at ...string) {
		if first.IsZero() || cert.NotAfter.Before(first) {
			first = cert.NotAfter
			v.okText = "the first to expire does so on " + day(cert.NotAfter)
		}
		left := cert.NotAfter.Sub(s.now)
		switch {
		case left < 0:
			v.add(problem{fail, whose + " expired on " + day(cert.NotAfter), lost, "renew it"}, at...)
		case s.now.Before(cert.NotBefore):
			v.add(problem{fail, whose + " isn't valid before " + day(cert.NotBefore), lost, "correct this host's clock, or have it issued again"}, at...)
		case left < min(expiryWarning, cert.NotAfter.Sub(cert.NotBefore)/5):
			v.add(problem{warn, whose + " expires on " + day(cert.NotAfter), "from then on, " + lost, "renew it"}, at...)
		}
	}
	for _, cert := range ownCertificates(s.settings.TLS) {
		checkDates(cert.Leaf, "tls.cert_file", "clients can't connect to heatsink")
	}
	for _, cert := range ownCertificates(s.settings.Redis.TLS) {
		checkDates(cert.Leaf, "redis.tls.cert_file", "Redis refuses heatsink's new connections")
	}
	for _, n := range s.servers {
		for i, cert := range n.chain {
			whose := "its certificate"
			if i > 0 {
				whose = fmt.Sprintf("the certificate of its authority %q", cert.Subject.CommonName)
			}
			checkDates(cert, whose, "heatsink can make no new connection to it", n.Addr)
		}
	}
	return v
}

func ownCertificates(files config.TLS) []tls.Certificate {
	source, err := certs.Open("", files, discardLog)
	if err != nil {
		return nil // checkFiles says why
	}
	return source.Client("").Certificates
}

func day(t time.Time) string { return t.UTC().Format(time.DateOnly) }

// certificateProblem explains why heatsink refuses a server's certificate.
func certificateProblem(failure *tls.CertificateVerificationError) *problem {
	leaf := failure.UnverifiedCertificates[0]
	p := &problem{level: fail, lost: lostServer}
	if _, wrongName := errors.AsType[x509.HostnameError](failure); wrongName {
		p.what = "its certificate is for another name"
		p.fix = "have one issued that lists its name as a subject alternative name"
		if len(leaf.DNSNames) > 0 {
			p.fix = "set redis.tls.server_name: " + strings.Replace(leaf.DNSNames[0], "*", "redis", 1)
		}
	} else if _, unknown := errors.AsType[x509.UnknownAuthorityError](failure); unknown {
		p.what = fmt.Sprintf("its certificate is from %q, an authority that heatsink doesn't know", leaf.Issuer.CommonName)
		p.fix = "set redis.tls.ca_file to that authority's certificate"
	} else if invalid, ok := errors.AsType[x509.CertificateInvalidError](failure); ok && invalid.Reason == x509.Expired {
		p.what = fmt.Sprintf("its certificate is valid only from %s to %s", day(invalid.Cert.NotBefore), day(invalid.Cert.NotAfter))
		p.fix = "renew it, or correct this host's clock"
	} else {
		p.what = "its certificate is refused: " + failure.Err.Error()
		p.fix = "have it issued again"
	}
	return p
}
