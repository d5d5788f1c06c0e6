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
	from, to  catalog
	dropFirst map[string]bool // CREATE OR REPLACE would refuse it, or something that it needs
	write     map[string]bool // new, changed, or to be made again
	dropLast  map[string]bool // gone; by then nothing needs it
}

func compare(from, to catalog) change {
	c := change{from, to, map[string]bool{}, map[string]bool{}, map[string]bool{}}
	for _, old := range from.inOrder() {
		next, stays := to[old.Name]
		// A view may gain columns at its end. A function's shape is a prefix only of itself.
		replaceable := next.Kind == old.Kind && strings.HasPrefix(next.Shape, old.Shape)
		losesNeed := slices.ContainsFunc(old.Needs, func(name string) bool { return c.dropFirst[name] })
		switch {
		case losesNeed || stays && !replaceable:
			c.dropFirst[old.Name] = true
		case !stays:
			c.dropLast[old.Name] = true
		}
	}
	for name, next := range to {
		if c.dropFirst[name] || !reflect.DeepEqual(from[name], next) {
			c.write[name] = true
		}
	}
	return c
}

// touched names the objects that the change drops or writes.
func (c change) touched() []string {
	all := maps.Clone(c.write)
	maps.Copy(all, c.dropFirst)
	maps.Copy(all, c.dropLast)
	return slices.Sorted(maps.Keys(all))
}
