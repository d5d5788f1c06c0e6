package install

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/fenceq/fenceq/internal/testkit/testdb"
)

func TestEveryTableViewColumnAndFunctionHasAComment(t *testing.T) {
	t.Parallel()
	assert.Empty(t, column[string](t, testdb.New(t), `
		WITH relation AS (
			SELECT oid FROM pg_class
			WHERE relnamespace = 'fenceq'::regnamespace AND relkind IN ('r', 'p', 'v', 'm') AND relname <> 'goose_db_version')
		SELECT oid::regclass::text FROM relation WHERE obj_description(oid, 'pg_class') IS NULL
		UNION ALL
		SELECT attrelid::regclass || '.' || attname FROM relation JOIN pg_attribute ON attrelid = oid
		WHERE attnum > 0 AND NOT attisdropped AND col_description(attrelid, attnum) IS NULL
		UNION ALL
		SELECT oid::regprocedure::text FROM pg_proc
		WHERE pronamespace = 'fenceq'::regnamespace AND obj_description(oid, 'pg_proc') IS NULL`))
}
