package main

import (
	"context"
	_ "embed"
	"maps"
	"reflect"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"
)

//go:embed catalog.sql
var catalogQuery string

// An object is a function or a view, as PostgreSQL describes it.
type object struct {
	Name           string
	Kind           string   // FUNCTION or VIEW
	Definition     string   // its CREATE OR REPLACE statement
	Shape          string   // a function's arguments and result, or a view's columns
	Comment        string   // its COMMENT statement
	ColumnComments []string // likewise
	Accesses       string   // what publish was given; empty if it is internal
	Needs          []string // the objects that cannot be dropped while it exists
}

// A catalog is the objects of one version, by name.
type catalog map[string]object

func readCatalog(ctx context.Context, tx pgx.Tx) (catalog, error) {
	rows, _ := tx.Query(ctx, catalogQuery)
	objects, err := pgx.CollectRows(rows, pgx.RowToStructByPos[object])
	c := catalog{}
	for _, o := range objects {
		c[o.Name] = o
	}
	return c, err
}

// inOrder puts each object after those that it needs.
func (c catalog) inOrder() []object {
	var ordered []object
	seen := map[string]bool{}
	var visit func(name string)
	visit = func(name string) {
		if seen[name] {
			return
		}
		seen[name] = true
		for _, needed := range c[name].Needs {
			visit(needed)
		}
		ordered = append(ordered, c[name])
	}
	for _, name := range slices.Sorted(maps.Keys(c)) {
		visit(name)
	}
	return ordered
}

// A change is what it takes to get from one catalog to another.
type change struct {
	from, to catalog
	drop     map[string]bool // gone, or changed in a way that CREATE OR REPLACE refuses
	write    map[string]bool // new, changed, or to be made again after a drop
}

func compare(from, to catalog) change {
	c := change{from, to, map[string]bool{}, map[string]bool{}}
	for _, old := range from.inOrder() {
		next, stays := to[old.Name]
		// A view may gain columns at its end. A function's shape is a prefix only of itself.
		replaceable := stays && next.Kind == old.Kind && strings.HasPrefix(next.Shape, old.Shape)
		losesNeed := slices.ContainsFunc(old.Needs, func(name string) bool { return c.drop[name] })
		c.drop[old.Name] = !replaceable || losesNeed
	}
	for name, next := range to {
		c.write[name] = c.drop[name] || !reflect.DeepEqual(from[name], next)
	}
	return c
}

// differences names the objects that are not the same in both catalogs.
func differences(a, b catalog) (names []string) {
	c := compare(a, b)
	for _, set := range []map[string]bool{c.drop, c.write} {
		for name, differs := range set {
			if differs {
				names = append(names, name)
			}
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}
