package guides_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"testing"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gorm.io/driver/postgres"
	"gorm.io/gorm"
	"gorm.io/gorm/logger"

	"github.com/fenceq/fenceq/db"
	"github.com/fenceq/fenceq/internal/testkit/testdb"
	"github.com/fenceq/fenceq/jobs"
	"github.com/fenceq/fenceq/jobs/jobstest"
)

type Order struct{ ID int64 }

type Invoice struct{ ID, OrderID int64 }

var RenderInvoice = jobs.Define[int64]("render_invoice")

func placeOrder(ctx context.Context, orm *gorm.DB, order *Order) error {
	return orm.WithContext(ctx).Transaction(func(tx *gorm.DB) error {
		if err := tx.Create(order).Error; err != nil {
			return err
		}
		_, err := RenderInvoice.Enqueue(ctx, jobs.SQL(tx.Statement.ConnPool), order.ID)
		return err
	})
}

func finish[T any](ctx context.Context, job *jobs.Job[T], orm *gorm.DB, write func(tx *gorm.DB) error) error {
	sqlDB, err := orm.DB()
	if err != nil {
		return err
	}
	return job.FinishSQL(ctx, sqlDB, func(fenced *sql.Tx) error {
		tx := orm.WithContext(ctx) // a copy, so the next line leaves orm as it is
		tx.Statement.ConnPool = fenced
		return write(tx)
	})
}

func render(orm *gorm.DB) jobs.Handler {
	return RenderInvoice.Handle(func(ctx context.Context, job *jobs.Job[int64]) error {
		return finish(ctx, job, orm, func(tx *gorm.DB) error {
			return tx.Create(&Invoice{OrderID: job.Args}).Error
		})
	})
}

// withGORM runs a test with and without prepared statements. The table of invoices has the guard.
func withGORM(t *testing.T, test func(*testing.T, *pgxpool.Pool, *gorm.DB)) {
	t.Parallel()
	for _, prepare := range []bool{false, true} {
		t.Run(fmt.Sprint("PrepareStmt=", prepare), func(t *testing.T) {
			t.Parallel()
			pool := testdb.New(t)
			orm, err := gorm.Open(postgres.Open(pool.Config().ConnString()), &gorm.Config{PrepareStmt: prepare, Logger: logger.Discard})
			require.NoError(t, err)
			sqlDB, err := orm.DB()
			require.NoError(t, err)
			defer sqlDB.Close()
			require.NoError(t, orm.AutoMigrate(&Order{}, &Invoice{}))
			testdb.Exec(t, pool, "CREATE TRIGGER fenced AFTER INSERT ON invoices FOR EACH STATEMENT EXECUTE FUNCTION fenceq.require_fence()")
			test(t, pool, orm)
		})
	}
}

func invoiced(t *testing.T, orm *gorm.DB) (orders []int64) {
	require.NoError(t, orm.Model(&Invoice{}).Order("id").Pluck("order_id", &orders).Error)
	return orders
}

func TestAJobCommitsOrRollsBackWithGORMsTransaction(t *testing.T) {
	withGORM(t, func(t *testing.T, pool *pgxpool.Pool, orm *gorm.DB) {
		tx := orm.Begin()
		require.NoError(t, placeOrder(t.Context(), tx, &Order{ID: 6}))
		require.NoError(t, tx.Rollback().Error)
		assert.Empty(t, jobstest.Enqueued(t, pool, RenderInvoice))

		require.NoError(t, placeOrder(t.Context(), orm, &Order{ID: 7}))
		jobstest.RequireEnqueued(t, pool, RenderInvoice, 7)
	})
}

func TestAStaleWorkerWritesNothingThroughGORM(t *testing.T) {
	withGORM(t, func(t *testing.T, pool *pgxpool.Pool, orm *gorm.DB) {
		require.NoError(t, placeOrder(t.Context(), orm, &Order{ID: 7}))
		takeover := jobstest.RunStale(t, pool, render(orm), jobstest.RequireEnqueued(t, pool, RenderInvoice, 7).ID)
		assert.True(t, takeover.Stale.Refused)
		assert.Equal(t, jobs.Outcome{Status: "done"}, takeover.Successor)
		assert.Equal(t, []int64{7}, invoiced(t, orm))
	})
}

func TestGORMCommitsNothingBeforeTheFinishDoes(t *testing.T) {
	withGORM(t, func(t *testing.T, pool *pgxpool.Pool, orm *gorm.DB) {
		id, err := RenderInvoice.Enqueue(t.Context(), pool, 7)
		require.NoError(t, err)
		attempt := func(write func(tx *gorm.DB) error) jobs.Outcome {
			return jobstest.Run(t, pool, RenderInvoice.Handle(func(ctx context.Context, job *jobs.Job[int64]) error {
				return finish(ctx, job, orm, write)
			}), id)
		}
		oops := errors.New("oops")
		writeAndFail := func(tx *gorm.DB) error { return errors.Join(tx.Create(&Invoice{OrderID: 1}).Error, oops) }

		assert.ErrorIs(t, attempt(writeAndFail).Err, oops)
		outside := attempt(func(*gorm.DB) error { return orm.Create(&Invoice{OrderID: 2}).Error })
		assert.True(t, db.IsUnfenced(outside.Err), "the guard refuses a write through orm: %v", outside.Err)
		nested := attempt(func(tx *gorm.DB) error {
			assert.ErrorIs(t, tx.Transaction(writeAndFail), oops)
			return tx.Create(&Invoice{OrderID: 3}).Error
		})
		assert.Equal(t, "done", nested.Status)
		assert.Equal(t, []int64{3}, invoiced(t, orm))
	})
}
