package webhook

import (
	"crypto/tls"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httptrace"
	"testing"

	"github.com/stretchr/testify/require"
)

// A Sender speaks HTTP/2 only with the system's authorities, so this test sets up its transport by hand.
func TestARefusedCertificateIsFoundOverHTTP2(t *testing.T) {
	t.Parallel()
	server := httptest.NewUnstartedServer(http.NotFoundHandler())
	server.EnableHTTP2, server.TLS = true, &tls.Config{ClientAuth: tls.RequireAnyClientCert}
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.StartTLS()
	defer server.Close()
	sender, err := New(Config{})
	require.NoError(t, err)
	sender.client.Transport.(*http.Transport).TLSClientConfig = server.Client().Transport.(*http.Transport).TLSClientConfig.Clone()

	for range 100 { // the alert races with the request inside net/http, which reports each order differently
		var conn *tls.Conn
		ctx := httptrace.WithClientTrace(t.Context(), &httptrace.ClientTrace{
			GotConn: func(got httptrace.GotConnInfo) { conn = got.Conn.(*tls.Conn) },
		})
		req, err := endpoint{url: server.URL}.request(ctx, []byte("{}"), "key", 1)
		require.NoError(t, err)
		_, err = sender.client.Do(req) //nolint:bodyclose // there is no response
		require.Error(t, err)
		if conn != nil { // without one, the failure is definite anyway
			require.Equal(t, "h2", conn.ConnectionState().NegotiatedProtocol)
			require.ErrorContains(t, refusedCertificate(conn, err), "certificate required", "after %v", err)
		}
	}
}
