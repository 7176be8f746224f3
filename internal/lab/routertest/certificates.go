package routertest

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"net"
	"time"
)

// NewCertificate is signed by itself, and good for a client or a server on loopback.
func NewCertificate(name string) tls.Certificate {
	public, private, _ := ed25519.GenerateKey(nil) // the system's randomness never fails
	template := &x509.Certificate{Subject: pkix.Name{CommonName: name}, NotAfter: time.Now().Add(time.Hour), IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)}}
	der := Must(x509.CreateCertificate(rand.Reader, template, template, public, private))
	return tls.Certificate{Certificate: [][]byte{der}, PrivateKey: private, Leaf: Must(x509.ParseCertificate(der))}
}

// Showing returns a configuration that presents the certificate.
func Showing(certificate tls.Certificate) *tls.Config {
	return &tls.Config{Certificates: []tls.Certificate{certificate}}
}

// Trusting returns a configuration that accepts these certificates.
func Trusting(certificates ...tls.Certificate) *tls.Config {
	config := &tls.Config{RootCAs: x509.NewCertPool()}
	for _, certificate := range certificates {
		config.RootCAs.AddCert(certificate.Leaf)
	}
	return config
}
