package delivery_test

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/wneessen/go-mail"

	"github.com/fenceq/fenceq/internal/testkit/testdb"
	"github.com/fenceq/fenceq/internal/testkit/testsmtp"
	"github.com/fenceq/fenceq/jobs/delivery"
	"github.com/fenceq/fenceq/jobs/delivery/email"
	"github.com/fenceq/fenceq/jobs/delivery/webhook"
)

// long is still being written when a server that reads none of it hangs up.
var long = webhook.Message{Endpoint: "shop", Body: json.RawMessage(`"` + strings.Repeat("x", 900_000) + `"`)}

// serveTLS returns a sender to the receiver. Its client certificate, if it has one, is the server's own.
func serveTLS(t *testing.T, config *tls.Config, withCertificate bool, receiver http.HandlerFunc) *webhook.Sender {
	server := httptest.NewUnstartedServer(receiver)
	server.TLS, server.Config.ErrorLog = config, log.New(io.Discard, "", 0)
	server.StartTLS()
	t.Cleanup(server.Close)
	client := server.Client().Transport.(*http.Transport).TLSClientConfig.Clone()
	if withCertificate {
		client.Certificates = server.TLS.Certificates
	}
	sender, err := webhook.New(webhook.Config{
		TLS: client, Timeout: patience, Endpoints: map[string]webhook.Endpoint{"shop": {URL: server.URL, Secrets: []string{secret}}},
	})
	require.NoError(t, err)
	return sender
}

func TestARefusedClientCertificateIsDefinite(t *testing.T) {
	t.Parallel()
	pool := testdb.New(t)
	for _, version := range []uint16{tls.VersionTLS12, tls.VersionTLS13} {
		for _, withCertificate := range []bool{false, true} {
			config := &tls.Config{MaxVersion: version, ClientAuth: tls.RequireAndVerifyClientCert, ClientCAs: x509.NewCertPool()}
			sender := serveTLS(t, config, withCertificate, func(http.ResponseWriter, *http.Request) { t.Error("the request got through") })
			for _, message := range []webhook.Message{paid, long} {
				id := enqueue(t, pool, Notify, message)
				assert.Equal(t, "pending", attempt(t, pool, id, Notify.Handle(delivery.Hold(sender.Send))))
				assert.Contains(t, lastError(t, pool, id), "remote error: tls: ")
			}
		}
	}
}

func TestADropAfterAnAcceptedCertificateIsUncertain(t *testing.T) {
	t.Parallel()
	pool := testdb.New(t)
	sender := serveTLS(t, &tls.Config{ClientAuth: tls.RequireAnyClientCert}, true, drop)
	for _, message := range []webhook.Message{paid, long} {
		assert.Equal(t, "uncertain", attempt(t, pool, enqueue(t, pool, Notify, message), Notify.Handle(delivery.Hold(sender.Send))))
	}
}

func TestARefusalBeforeTheEndOfTheRequestIsDefinite(t *testing.T) {
	t.Parallel()
	pool := testdb.New(t)
	url := serve(t, func(w http.ResponseWriter, _ *http.Request) {
		if conn, _, err := http.NewResponseController(w).Hijack(); assert.NoError(t, err) {
			_, _ = io.WriteString(conn, "HTTP/1.1 413 Too Large\r\nContent-Length: 0\r\n\r\n")
			conn.Close()
		}
	})
	id := enqueue(t, pool, Notify, long)
	assert.Equal(t, "pending", attempt(t, pool, id, Notify.Handle(delivery.Hold(newSender(url, patience).Send))))
	assert.Contains(t, lastError(t, pool, id), "status 413")
}

func TestAnEndpointsHostHeaderIsUsedOrRefused(t *testing.T) {
	t.Parallel()
	pool, hosts := testdb.New(t), make(chan string, 1)
	url := serve(t, func(_ http.ResponseWriter, r *http.Request) { hosts <- r.Host })
	withHost := func(values ...string) (*webhook.Sender, error) {
		return webhook.New(webhook.Config{Endpoints: map[string]webhook.Endpoint{
			"shop": {URL: url, Secrets: []string{secret}, Header: http.Header{"host": values}},
		}})
	}
	sender, err := withHost("shop.test:8443")
	require.NoError(t, err)
	require.Equal(t, "done", attempt(t, pool, enqueue(t, pool, Notify, paid), Notify.Handle(delivery.Hold(sender.Send))))
	assert.Equal(t, "shop.test:8443", <-hosts)

	for _, bad := range [][]string{{"https://shop.test"}, {"shop.test/hooks"}, {"shop.test\n"}, {"a.test", "b.test"}} {
		_, err := withHost(bad...)
		assert.ErrorContains(t, err, `the Host header of endpoint "shop"`, "%q", bad)
	}
}

// A timedConn lets a test pass time without waiting.
type timedConn struct {
	net.Conn
	deadline atomic.Pointer[time.Time]
}

func (c *timedConn) SetDeadline(at time.Time) error {
	c.deadline.Store(&at)
	return c.Conn.SetDeadline(at)
}

// pass says whether the deadline has passed too.
func (c *timedConn) pass(d time.Duration) bool {
	at := c.deadline.Load().Add(-d)
	_ = c.SetDeadline(at)
	return at.Before(time.Now())
}

func TestAMailServerHasTenMinutesToAcceptAMessage(t *testing.T) {
	t.Parallel()
	pool := testdb.New(t)
	for delay, want := range map[time.Duration]string{8 * time.Minute: "done", 11 * time.Minute: "uncertain"} {
		var dialed atomic.Pointer[timedConn]
		server := testsmtp.StartWith(t, testsmtp.STARTTLS, func(command, _ string, conn net.Conn) error {
			if command == "DATA" && dialed.Load().pass(delay) {
				_, _ = conn.Read(make([]byte, 1)) // until the client hangs up
			}
			return nil
		})
		client := mailClient(t, server, mail.WithTimeout(patience),
			mail.WithDialContextFunc(func(ctx context.Context, network, address string) (net.Conn, error) {
				conn, err := new(net.Dialer).DialContext(ctx, network, address)
				dialed.Store(&timedConn{Conn: conn})
				return dialed.Load(), err
			}))
		id := enqueue(t, pool, Welcome, Signup{"a@example.org"})
		assert.Equal(t, want, attempt(t, pool, id, Welcome.Handle(email.Deliver(client, welcome))), "an answer after %v", delay)
	}
}
