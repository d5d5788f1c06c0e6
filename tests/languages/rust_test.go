package languages_test

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fenceq/fenceq/internal/testkit/testdb"
)

func rustCommand(t *testing.T) []string {
	t.Helper()
	dir := filepath.Join(testdb.Root(t), "clients", "rust")
	sources, err := filepath.Glob(filepath.Join(dir, "src", "*.rs"))
	require.NoError(t, err)
	binary := filepath.Join(dir, "target", "debug", "fenceq-worker")
	for _, path := range sources {
		source, err := os.Stat(path)
		require.NoError(t, err)
		if built, err := os.Stat(binary); err != nil || built.ModTime().Before(source.ModTime()) {
			testdb.Missing(t, "a current build of the Rust worker (make rust)")
		}
	}
	return []string{binary}
}

// selfSigned writes a certificate for that address, and its key, where the test server's user can read them.
func selfSigned(t *testing.T, address string) (certificateFile, keyFile string) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	require.NoError(t, err)
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: "database"}, IPAddresses: []net.IP{net.ParseIP(address)},
		NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().Add(24 * time.Hour),
	}
	certificate, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	require.NoError(t, err)
	private, err := x509.MarshalPKCS8PrivateKey(key)
	require.NoError(t, err)
	write := func(kind string, der []byte) string {
		file, err := os.CreateTemp(testdb.Server(t).Dir(), "*.pem")
		require.NoError(t, err)
		require.NoError(t, pem.Encode(file, &pem.Block{Type: kind, Bytes: der}))
		require.NoError(t, file.Close())
		require.NoError(t, testdb.Server(t).Chown(file.Name()))
		return file.Name()
	}
	return write("CERTIFICATE", certificate), write("PRIVATE KEY", private)
}

func TestTheRustWorkerUsesTLSAndChecksTheCertificate(t *testing.T) {
	rustCommand(t)
	for name, tc := range map[string]struct {
		certifiedAddress string
		trusted, works   bool
	}{
		"trusted":      {"127.0.0.1", true, true},
		"unknown":      {"127.0.0.1", false, false},
		"another name": {"127.0.0.2", true, false},
	} {
		t.Run(name, func(t *testing.T) {
			a := newApp(t)
			certificate, key := selfSigned(t, tc.certifiedAddress)
			a.url = testdb.PgBouncer(t, a.url, "pool_mode = session", "client_tls_sslmode = require",
				"client_tls_cert_file = "+certificate, "client_tls_key_file = "+key)
			a.url = strings.Replace(a.url, "sslmode=disable", "sslmode=require", 1)
			if !tc.trusted {
				certificate, _ = selfSigned(t, tc.certifiedAddress)
			}
			t.Setenv("PGSSLROOTCERT", certificate)
			w := a.start("rust", never, never)
			if tc.works {
				a.goesOn()
				return
			}
			assert.Equal(t, 1, w.exitCode())
			assert.Contains(t, w.said(), "certificate verify failed")
		})
	}
}

func TestTheRustWorkerFiresSchedules(t *testing.T) {
	t.Parallel()
	a := newApp(t)
	a.start("rust", never, never)
	a.goesOn() // by which time it has called maintain
	a.exec("SELECT fenceq.set_schedule('s', 'tick', every => '1 s')")
	a.until("a tick", func() bool { return a.get("SELECT last_job_id FROM fenceq.schedules") != "" })
}
