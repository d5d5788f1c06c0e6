// Package email delivers jobs over SMTP, through github.com/wneessen/go-mail.
package email

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/wneessen/go-mail"
	"github.com/wneessen/go-mail/smtp"

	"github.com/fenceq/fenceq/jobs"
	"github.com/fenceq/fenceq/jobs/delivery"
)

// Compose fills in a new message for the job. Its error fails the attempt, with nothing sent.
type Compose[T any] func(ctx context.Context, job *jobs.Job[T], msg *mail.Msg) error

// Deliver returns a handler that uses [Send] under [delivery.Hold], since SMTP
// does not oblige a server to drop a repeat.
func Deliver[T any](client *mail.Client, compose Compose[T]) func(context.Context, *jobs.Job[T]) error {
	return delivery.Hold(Send(client, compose))
}

// Send returns a sender for any policy. Each message has a connection of its
// own, and the Message-ID <key@domain>, with the domain of its sender.
//
// The outcome is uncertain only if the end of the message was written and the
// server gave no answer. The content and that answer have 10 minutes, whatever the
// client's timeout. If the server refuses one recipient, nobody gets the message.
// A 5xx to a recipient or to the content fails the job for good, unless it asks for
// a login or for encryption, or is a 552 to a recipient.
func Send[T any](client *mail.Client, compose Compose[T]) delivery.Send[T] {
	return func(ctx context.Context, job *jobs.Job[T], key string) error {
		msg := mail.NewMsg()
		if err := compose(ctx, job, msg); err != nil {
			return delivery.NotSent(fmt.Errorf("email: compose: %w", err))
		}
		from, err := msg.GetSender(false)
		if err == nil {
			_, err = msg.GetRecipients()
		}
		if err != nil {
			return delivery.NotSent(jobs.Permanent(fmt.Errorf("email: compose: %w", err)))
		}
		msg.SetMessageIDWithValue(key + "@" + strings.TrimSuffix(from[strings.LastIndex(from, "@")+1:], ">"))
		return transmit(ctx, client, msg)
	}
}

func transmit(ctx context.Context, client *mail.Client, msg *mail.Msg) error {
	conn, err := client.DialToSMTPClientWithContext(ctx)
	if err != nil {
		return delivery.NotSent(fmt.Errorf("email: connect to %s: %w", client.ServerAddr(), err))
	}
	// go-mail heeds ctx only while it dials, and conn.Close would wait for a pending reply.
	hangUp := func() { _ = conn.Text.Close() }
	defer hangUp()
	defer context.AfterFunc(ctx, hangUp)()
	if ctx.Err() != nil {
		return delivery.NotSent(fmt.Errorf("email: %w", context.Cause(ctx)))
	}

	mail.WithMiddleware(awaitAnswer{conn})(msg)
	err = client.SendWithSMTPClient(conn, msg)
	if msg.IsDelivered() { // whatever went wrong after the server took it
		_ = conn.Quit()
		return nil
	}
	// No QUIT here: any command would first end a half-written message, which the server would deliver.
	return judge(fmt.Errorf("email: %w", err))
}

// awaitAnswer gives the server the 10 minutes of RFC 5321, section 4.5.3.2.6: one that
// is slow to accept a message usually delivers it. go-mail sets one deadline for the
// whole exchange, and a middleware is what it calls just before it writes the content.
type awaitAnswer struct{ conn *smtp.Client }

func (awaitAnswer) Type() mail.MiddlewareType { return "fenceq-await-answer" }

func (a awaitAnswer) Handle(msg *mail.Msg) *mail.Msg {
	_ = a.conn.UpdateDeadline(10 * time.Minute) // on a closed connection, the write fails next
	return msg
}

func judge(err error) error {
	failure, ok := errors.AsType[*mail.SendError](err)
	if !ok {
		return err
	}
	class := failure.ErrorCode() / 100
	switch failure.Reason {
	case mail.ErrConnCheck, mail.ErrNoUnencoded, mail.ErrSMTPMailFrom, mail.ErrSMTPData, mail.ErrWriteContent:
		return delivery.NotSent(err)
	case mail.ErrSMTPRcptTo, mail.ErrSMTPDataClose:
		if class == 5 && !mayPass(failure) {
			return delivery.NotSent(jobs.Permanent(err))
		}
		if class == 4 || class == 5 || failure.Reason == mail.ErrSMTPRcptTo {
			return delivery.NotSent(err)
		}
	}
	return err
}

// mayPass says that a 5xx is no verdict on the message or its recipient.
func mayPass(failure *mail.SendError) bool {
	switch failure.ErrorCode() {
	case 530, 534, 535, 538: // the login or the encryption, which a change of settings mends (RFC 4954)
		return true
	case 552: // to a recipient, clients are to take it for 452 (RFC 5321, section 4.5.3.1.10)
		return failure.Reason == mail.ErrSMTPRcptTo
	}
	return false
}
