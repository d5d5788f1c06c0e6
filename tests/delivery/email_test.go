package delivery_test

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"io"
	"net"
	"net/netip"
	"os"
	"runtime"
	"runtime/debug"
	"strings"
	"testing"
	"time"

	"github.com/emersion/go-smtp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/wneessen/go-mail"

	"github.com/fenceq/fenceq/internal/testkit/testdb"
	"github.com/fenceq/fenceq/internal/testkit/testsmtp"
	"github.com/fenceq/fenceq/jobs"
	"github.com/fenceq/fenceq/jobs/delivery"
	"github.com/fenceq/fenceq/jobs/delivery/email"
)

type Signup struct{ Address string }

var Welcome = jobs.Define[Signup]("welcome")

func welcome(_ context.Context, job *jobs.Job[Signup], msg *mail.Msg) error {
	msg.Subject("Welcome")
	msg.SetBodyString(mail.TypeTextPlain, "Your account is ready.")
	return errors.Join(msg.From("Shop <shop@example.com>"), msg.To(job.Args.Address))
}

// mailClient suits the server, unless options say otherwise.
func mailClient(t *testing.T, server *testsmtp.Server, options ...mail.Option) *mail.Client {
	at := netip.MustParseAddrPort(server.Addr)
	suited := []mail.Option{mail.WithPort(int(at.Port())), mail.WithTLSPolicy(mail.NoTLS), mail.WithTimeout(time.Hour)}
	if server.Trust != nil {
		suited = append(suited, mail.WithTLSPolicy(mail.TLSMandatory), mail.WithTLSConfig(server.Trust),
			mail.WithSMTPAuth(mail.SMTPAuthPlain), mail.WithUsername(testsmtp.User), mail.WithPassword(testsmtp.Password))
	}
	if server.Security == testsmtp.ImplicitTLS {
		suited = append(suited, mail.WithSSL())
	}
	client, err := mail.NewClient(at.Addr().String(), append(suited, options...)...)
	require.NoError(t, err)
	return client
}

func hangUp(conn net.Conn) error { return conn.Close() }

func reply(code int) func(net.Conn) error {
	return func(net.Conn) error { return &smtp.SMTPError{Code: code, Message: "no"} }
}

func TestEachSMTPAnswerIsDefiniteOrUncertain(t *testing.T) {
	t.Parallel()
	pool := testdb.New(t)
	for name, c := range map[string]struct {
		at    string
		fault func(net.Conn) error
		state string
		kept  int
	}{
		"accepted":                  {"", nil, "done", 1},
		"sender refused":            {"MAIL", reply(530), "pending", 0},
		"recipient greylisted":      {"RCPT", reply(450), "pending", 0},
		"recipient unknown":         {"RCPT", reply(550), "failed", 0},
		"too many recipients":       {"RCPT", reply(552), "pending", 0},
		"login wanted":              {"RCPT", reply(530), "pending", 0},
		"encryption wanted":         {"RCPT", reply(538), "pending", 0},
		"login wanted at the end":   {"DATA", reply(530), "pending", 0},
		"text too large":            {"DATA", reply(552), "failed", 0},
		"dropped before the text":   {"RCPT", hangUp, "pending", 0},
		"text put off":              {"DATA", reply(451), "pending", 0},
		"text refused":              {"DATA", reply(554), "failed", 0},
		"kept, and then dropped":    {"DATA", hangUp, "uncertain", 1},
		"accepted, and then closed": {"RSET", hangUp, "done", 1},
	} {
		for _, security := range []testsmtp.Security{testsmtp.Plain, testsmtp.STARTTLS, testsmtp.ImplicitTLS} {
			t.Run(name+" over "+string(security), func(t *testing.T) {
				server := testsmtp.StartWith(t, security, func(command, _ string, conn net.Conn) error {
					if command == c.at {
						return c.fault(conn)
					}
					return nil
				})
				client := mailClient(t, server)
				handler := Welcome.Handle(email.Deliver(client, welcome))
				assert.Equal(t, c.state, attempt(t, pool, enqueue(t, pool, Welcome, Signup{"a@example.org"}), handler))
				assert.Len(t, server.Messages(), c.kept)
			})
		}
	}
}

var (
	distrust      = mail.WithTLSConfig(&tls.Config{ServerName: "127.0.0.1", RootCAs: x509.NewCertPool()})
	wrongPassword = mail.WithPassword("wrong")
)

var failedOpenings = map[string]struct {
	security testsmtp.Security
	option   mail.Option
	error    string
	// lingers is true where go-mail v0.8.1 leaves the socket to the garbage collector.
	lingers bool
}{
	"STARTTLS, unknown certificate":     {testsmtp.STARTTLS, distrust, "unknown authority", true},
	"STARTTLS, wrong password":          {testsmtp.STARTTLS, wrongPassword, "535", false},
	"STARTTLS, no login":                {testsmtp.STARTTLS, mail.WithSMTPAuth(mail.SMTPAuthNoAuth), "authenticate first", false},
	"implicit TLS, unknown certificate": {testsmtp.ImplicitTLS, distrust, "unknown authority", false},
	"implicit TLS, wrong password":      {testsmtp.ImplicitTLS, wrongPassword, "535", false},
	"STARTTLS is not offered":           {testsmtp.Plain, mail.WithTLSPolicy(mail.TLSMandatory), "does not support STARTTLS", true},
	"implicit TLS is not offered":       {testsmtp.Plain, mail.WithSSL(), "TLS handshake", false},
	"a login is not offered":            {testsmtp.Plain, mail.WithSMTPAuth(mail.SMTPAuthPlain), "does not support SMTP AUTH", true},
}

func TestAFailedHandshakeOrLoginIsDefiniteAndRetried(t *testing.T) {
	t.Parallel()
	pool := testdb.New(t)
	for name, c := range failedOpenings {
		t.Run(name, func(t *testing.T) {
			server, id := testsmtp.StartWith(t, c.security, nil), enqueue(t, pool, Welcome, Signup{"a@example.org"})
			require.Equal(t, "pending", attempt(t, pool, id, Welcome.Handle(email.Deliver(mailClient(t, server, c.option), welcome))))
			assert.Contains(t, lastError(t, pool, id), c.error)
			assert.Equal(t, "done", attempt(t, pool, id, Welcome.Handle(email.Deliver(mailClient(t, server), welcome))))
			assert.Len(t, server.Messages(), 1)
		})
	}
}

// Not parallel: it counts the open files of the whole process, and stops the collector, which would close some.
func TestAFailedHandshakeOrLoginKeepsNoSocket(t *testing.T) {
	defer debug.SetGCPercent(debug.SetGCPercent(-1))
	for name, c := range failedOpenings {
		t.Run(name, func(t *testing.T) {
			send := email.Send(mailClient(t, testsmtp.StartWith(t, c.security, nil), c.option), welcome)
			openFiles := func() int {
				files, err := os.ReadDir("/dev/fd")
				require.NoError(t, err)
				return len(files)
			}
			before := openFiles()
			for range 5 {
				require.ErrorContains(t, send(t.Context(), &jobs.Job[Signup]{Args: Signup{"a@example.org"}}, "key"), c.error)
			}
			testdb.Eventually(t, "the sockets close", func() bool {
				if c.lingers {
					runtime.GC()
				}
				return openFiles() <= before
			})
		})
	}
}

func TestAnEmailThatCannotLeaveIsDefinite(t *testing.T) {
	t.Parallel()
	pool, server := testdb.New(t), testsmtp.Start(t, nil)
	brokenBody := func(ctx context.Context, job *jobs.Job[Signup], msg *mail.Msg) error {
		err := welcome(ctx, job, msg)
		msg.SetBodyWriter(mail.TypeTextPlain, func(w io.Writer) (int64, error) {
			_, _ = io.WriteString(w, strings.Repeat("half of it\n", 2000))
			return 0, errors.New("the disk failed")
		})
		return err
	}
	for _, c := range []struct {
		addr, to     string
		compose      email.Compose[Signup]
		state, error string
	}{
		{closedPort(t), "a@example.org", welcome, "pending", "connection refused"},
		{server.Addr, "a@example.org\r\nBcc: b@example.org", welcome, "pending", "compose"},
		{server.Addr, "a@example.org", brokenBody, "pending", "the disk failed"},
		{server.Addr, "", func(context.Context, *jobs.Job[Signup], *mail.Msg) error { return nil }, "failed", "FROM"},
	} {
		id := enqueue(t, pool, Welcome, Signup{c.to})
		assert.Equal(t, c.state, attempt(t, pool, id, Welcome.Handle(email.Deliver(mailClient(t, &testsmtp.Server{Addr: c.addr}), c.compose))))
		assert.Contains(t, lastError(t, pool, id), c.error)
	}
	assert.Empty(t, server.Messages())
}

func TestAnEmailKeepsItsMessageIDAndStopsWaitingWhenCancelled(t *testing.T) {
	t.Parallel()
	pool := testdb.New(t)
	running, shutDown := context.WithCancel(t.Context())
	server := testsmtp.StartWith(t, testsmtp.STARTTLS, func(command, _ string, conn net.Conn) error {
		if command == "DATA" && running.Err() == nil {
			shutDown()
			_, _ = conn.Read(make([]byte, 1)) // until the client hangs up
			// TLS says goodbye before its socket closes, so a reply could still get through.
			return hangUp(conn)
		}
		return nil
	})
	handler := Welcome.Handle(delivery.Resend(email.Send(mailClient(t, server), welcome)))
	id := enqueue(t, pool, Welcome, Signup{"a@example.org"})
	keys := play(t, pool, id, "claim begin abort fail")
	require.Equal(t, "pending", attemptIn(running, t, pool, id, handler))
	require.Equal(t, "done", attempt(t, pool, id, handler))
	testdb.Eventually(t, "both copies are in", func() bool { return len(server.Messages()) == 2 })
	for key := range keys {
		for _, msg := range server.Messages() {
			assert.Equal(t, "<"+key+"@example.com>", msg.Header.Get("Message-ID"))
		}
	}
}
