package webhook

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"slices"
	"strings"
	"syscall"
)

// certificateAlerts are how a server refuses a client's certificate (RFC 8446, section 6.2).
var certificateAlerts = []tls.AlertError{
	40,  // handshake_failure
	42,  // bad_certificate
	43,  // unsupported_certificate
	44,  // certificate_revoked
	45,  // certificate_expired
	46,  // certificate_unknown
	48,  // unknown_ca
	49,  // access_denied
	51,  // decrypt_error
	116, // certificate_required
}

// refusedCertificate returns the server's alert if that is why a request on conn
// failed with err, and otherwise nil.
//
// Under TLS 1.3 the client's handshake ends before the server has judged its
// certificate. So the refusal comes after the request was written, though the server read none of it.
func refusedCertificate(conn net.Conn, err error) error {
	// net/http may report only that the connection is gone. A closed tls.Conn still returns the alert that it got.
	if secure, ok := conn.(*tls.Conn); ok && !mayServeOthers(secure, err) {
		_ = secure.Close()
		_, err = secure.Read(make([]byte, 1))
	}
	remote, ok := errors.AsType[*net.OpError](err)
	if !ok || remote.Op != "remote error" {
		return nil
	}
	// The type of an alert from a peer is not exported, so its text is compared.
	if slices.ContainsFunc(certificateAlerts, func(alert tls.AlertError) bool { return alert.Error() == remote.Err.Error() }) {
		return remote
	}
	return nil
}

// mayServeOthers says that a connection may still carry other sends, though one failed with err.
func mayServeOthers(conn *tls.Conn, err error) bool {
	// net/http exports neither error.
	gone := strings.Contains(err.Error(), "client conn could not be established") || strings.Contains(err.Error(), "client conn is closed")
	return conn.ConnectionState().NegotiatedProtocol == "h2" && !gone
}

// A listeningConn hears a server out that refuses and hangs up while the request is
// still being written. On a failed write, net/http would drop the refusal unread,
// be it a TLS alert or a 413. The read that follows the refusal reports the hang-up.
type listeningConn struct{ net.Conn }

func dial(ctx context.Context, network, address string) (net.Conn, error) {
	conn, err := new(net.Dialer).DialContext(ctx, network, address)
	if err != nil {
		return nil, err
	}
	return listeningConn{conn}, nil
}

func (c listeningConn) Write(p []byte) (int, error) {
	n, err := c.Conn.Write(p)
	if errors.Is(err, syscall.EPIPE) || errors.Is(err, syscall.ECONNRESET) {
		return len(p), nil
	}
	return n, err
}
