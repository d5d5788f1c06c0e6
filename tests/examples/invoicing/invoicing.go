package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/wneessen/go-mail"

	"github.com/fenceq/fenceq/jobs"
	"github.com/fenceq/fenceq/jobs/delivery/email"
	"github.com/fenceq/fenceq/jobs/workflow"
)

type Invoice struct {
	Month    string
	Customer int
	Email    string
	Cents    int
}

var (
	BillMonth   = jobs.Define[string]("bill_month", jobs.UniqueWhile("retained"))
	MakeInvoice = jobs.Define[Invoice]("make_invoice", jobs.Queue("invoices"))
	MailInvoice = jobs.Define[Invoice]("mail_invoice", jobs.Queue("mail"))
)

func handlers(pool *pgxpool.Pool, client *mail.Client) []jobs.Handler {
	return []jobs.Handler{
		BillMonth.Handle(billMonth),
		MakeInvoice.Handle(billing{pool}.makeInvoice),
		MailInvoice.Handle(email.Deliver(client, composeInvoice)),
	}
}

// billMonth fans out in one step, so either all the month's jobs exist or none.
func billMonth(ctx context.Context, job *jobs.Job[string]) error {
	customers, err := workflow.Write(ctx, job, "start", func(tx pgx.Tx) (int, error) {
		rows, _ := tx.Query(ctx, `SELECT id, email, tenant FROM customers ORDER BY id`)
		requests, err := pgx.CollectRows(rows, func(row pgx.CollectableRow) (jobs.Request, error) {
			invoice, tenant := Invoice{Month: job.Args}, ""
			err := row.Scan(&invoice.Customer, &invoice.Email, &tenant)
			return MakeInvoice.Request(invoice, jobs.ConcurrencyKey(tenant), jobs.ChildOf(job.ID)), err
		})
		if err != nil {
			return 0, err
		}
		added, err := jobs.EnqueueMany(ctx, tx, requests)
		return len(added), err
	})
	if err != nil {
		return err
	}
	children, err := workflow.AwaitChildren(ctx, job, "invoices and emails", 0)
	if err != nil {
		return err
	}
	return job.Finish(ctx, func(tx pgx.Tx) error {
		var invoices, cents int
		err := tx.QueryRow(ctx, `SELECT count(*), coalesce(sum(cents), 0) FROM invoices WHERE month = $1`, job.Args).Scan(&invoices, &cents)
		if err != nil {
			return err
		}
		report := fmt.Sprintf("%s: %d customers, %d invoices for %s, %d emailed",
			job.Args, customers, invoices, amount(cents), int(children.Done)-invoices)
		_, err = tx.Exec(ctx, `INSERT INTO summaries VALUES ($1, $2)`, job.Args, report)
		return err
	})
}

type billing struct{ pool *pgxpool.Pool }

func (b billing) makeInvoice(ctx context.Context, job *jobs.Job[Invoice]) error {
	invoice := job.Args
	err := b.pool.QueryRow(ctx, `SELECT cents FROM plans WHERE customer = $1`, invoice.Customer).Scan(&invoice.Cents)
	if errors.Is(err, pgx.ErrNoRows) {
		return jobs.Permanent(fmt.Errorf("customer %d has no plan", invoice.Customer))
	} else if err != nil {
		return err
	}
	return job.Finish(ctx, func(tx pgx.Tx) error {
		mailJob, err := MailInvoice.Enqueue(ctx, tx, invoice, jobs.ChildOf(job.ParentID))
		if err != nil {
			return err
		}
		_, err = tx.Exec(ctx, `INSERT INTO invoices (month, customer, cents, mail_job) VALUES ($1, $2, $3, $4)`,
			invoice.Month, invoice.Customer, invoice.Cents, mailJob)
		return err
	})
}

func composeInvoice(_ context.Context, job *jobs.Job[Invoice], msg *mail.Msg) error {
	invoice := job.Args
	msg.Subject("Your invoice for " + invoice.Month)
	msg.SetBodyString(mail.TypeTextPlain, "Amount due: "+amount(invoice.Cents))
	return jobs.Permanent(errors.Join(msg.From("billing@example.com"), msg.To(invoice.Email)))
}

func amount(cents int) string { return fmt.Sprintf("%d.%02d", cents/100, cents%100) }
