package testsmtp

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"net"
	"testing"
	"time"

	"github.com/emersion/go-sasl"
	"github.com/emersion/go-smtp"
	"github.com/stretchr/testify/require"
)

// Security is how a server encrypts. One that does takes mail only after a login as User.
type Security string

const (
	Plain       Security = "plain"
	STARTTLS    Security = "STARTTLS"
	ImplicitTLS Security = "implicit TLS"

	User, Password = "shop", "open sesame"
)

// selfSigned makes a certificate for 127.0.0.1, and the settings of a client that trusts it.
func selfSigned(t testing.TB) (server, client *tls.Config) {
	public, private, err := ed25519.GenerateKey(rand.Reader)
	require.NoError(t, err)
	template := &x509.Certificate{IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)}, NotAfter: time.Now().Add(24 * time.Hour)}
	der, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
	require.NoError(t, err)
	certificate, err := x509.ParseCertificate(der)
	require.NoError(t, err)
	client = &tls.Config{ServerName: "127.0.0.1", RootCAs: x509.NewCertPool()}
	client.RootCAs.AddCert(certificate)
	return &tls.Config{Certificates: []tls.Certificate{{Certificate: [][]byte{der}, PrivateKey: private}}}, client
}

// AuthMechanisms is asked only on an encrypted connection.
func (s *session) AuthMechanisms() []string { return []string{sasl.Plain} }

func (s *session) Auth(string) (sasl.Server, error) {
	return sasl.NewPlainServer(func(_, user, password string) error {
		if user != User || password != Password {
			return smtp.ErrAuthFailed
		}
		s.admitted = true
		return nil
	}), nil
}
