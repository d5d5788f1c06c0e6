package schema_test

import (
	"context"
	"fmt"
	"log"
	"testing"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/fenceq/fenceq/internal/testkit/testdb"
	"github.com/fenceq/fenceq/schema"
)

func TestMain(m *testing.M) { testdb.Main(m) }

func ExampleMigrate() {
	ctx, databaseURL := context.Background(), testdb.ExampleURL()

	pool, err := pgxpool.New(ctx, databaseURL)
	if err != nil {
		log.Fatal(err)
	}
	defer pool.Close()
	if err := schema.Migrate(ctx, pool); err != nil {
		log.Fatal(err)
	}
	fmt.Println("up to date")
	// Output: up to date
}
