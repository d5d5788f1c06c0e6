// Package guides_test runs the guides that need another library. It is a module of its own,
// so that users of fenceq do not depend on those libraries.
package guides_test

import (
	"testing"

	"github.com/fenceq/fenceq/internal/testkit/testdb"
)

func TestMain(m *testing.M) { testdb.Main(m) }
