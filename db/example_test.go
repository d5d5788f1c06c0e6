package db_test

import (
	"context"
	"fmt"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/fenceq/fenceq/db"
	"github.com/fenceq/fenceq/internal/testkit/testdb"
)

func TestMain(m *testing.M) { testdb.Main(m) }

// Two workers claim one job in turn, and only one invoice is written.
func Example() {
	ctx := context.Background()
	pool, err := pgxpool.New(ctx, testdb.ExampleURL())
	check(err)
	defer pool.Close()
	_, err = pool.Exec(ctx, "CREATE TABLE invoices (job_id bigint)")
	check(err)

	q := db.New(pool)
	id, err := q.EnqueueJob(ctx, db.EnqueueJobParams{Kind: "render_invoice"})
	check(err)

	// The first worker stalls until its lease has ended, and a second takes over.
	first, err := q.ClaimJob(ctx, db.ClaimJobParams{Owner: "first"})
	check(err)
	_, err = q.ExpireLease(ctx, db.ExpireLeaseParams{JobID: id})
	check(err)
	second, err := q.ClaimJob(ctx, db.ClaimJobParams{Owner: "second"})
	check(err)

	for _, claim := range []db.Claim{first, second, second} {
		err := pgx.BeginFunc(ctx, pool, func(tx pgx.Tx) error {
			_, err := q.WithTx(tx).FinishJob(ctx, db.FinishJobParams{JobID: claim.JobID, Epoch: claim.Epoch})
			if err != nil {
				return err
			}
			_, err = tx.Exec(ctx, "INSERT INTO invoices VALUES ($1)", claim.JobID)
			return err
		})
		switch {
		case db.IsLeaseLost(err):
			fmt.Println("attempt", claim.Attempt, "has lost its lease")
		case db.IsAlreadyFinished(err):
			fmt.Println("attempt", claim.Attempt, "had already finished")
		default:
			check(err)
			fmt.Println("attempt", claim.Attempt, "finished")
		}
	}

	var invoices int
	check(pool.QueryRow(ctx, "SELECT count(*) FROM invoices").Scan(&invoices))
	fmt.Println("invoices:", invoices)
	// Output:
	// attempt 1 has lost its lease
	// attempt 2 finished
	// attempt 2 had already finished
	// invoices: 1
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}
