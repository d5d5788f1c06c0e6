package demo

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestTheDemoFailsUnlessTheTableIsRight(t *testing.T) {
	t.Parallel()
	stale, successor := event{Worker: "A", JobID: 1, Epoch: 10}, event{Worker: "B", JobID: 1, Epoch: 20}
	byA := result{JobID: 1, Path: []byte("x"), Worker: "A", Epoch: 10}
	byB := result{JobID: 1, Path: []byte("x"), Worker: "B", Epoch: 20}
	other := result{JobID: 2, Path: []byte("y"), Worker: "C", Epoch: 15}
	check := func(rows ...result) error { return verify(rows, []string{"x", "y"}, stale, successor) }

	require.NoError(t, check(byB, other))
	require.ErrorContains(t, check(byA, byB, other), "x has 2 rows")
	require.ErrorContains(t, check(byB), "y has 0 rows")
	require.ErrorContains(t, check(byA, other), "not the successor's")
	require.ErrorContains(t, check(byB, other, result{JobID: 3, Path: []byte("z")}), "3 rows for 2 files")
}
