package main

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
)

var publishCall = regexp.MustCompile(`(?m)^SELECT fenceq\.publish\(('\{[^}]*\}'), '(\w+)'\);`)

const publicObjects = `CREATE FUNCTION fenceq.public_objects() RETURNS SETOF fenceq.public_object
LANGUAGE sql IMMUTABLE AS $$
SELECT name, accesses::text[] FROM (VALUES
  %s
) o (name, accesses)
$$;
COMMENT ON FUNCTION fenceq.public_objects IS 'Internal. What the table public_object should hold.';`

const builtVersion = `CREATE FUNCTION fenceq.built_version() RETURNS bigint LANGUAGE sql IMMUTABLE RETURN %d;
COMMENT ON FUNCTION fenceq.built_version IS 'Internal. The migration that made these functions.';`

// withManifest adds two functions that say what is public and which version this is. Tables say so
// too, but a dump of the schema alone leaves those empty.
func withManifest(sources []source, version int64) []source {
	var rows []string
	for _, s := range sources {
		for _, call := range publishCall.FindAllStringSubmatch(s.text, -1) {
			rows = append(rows, fmt.Sprintf("('%s', %s)", call[2], call[1]))
		}
	}
	slices.Sort(rows)
	const file = "*/*.sql, as a summary"
	return append([]source{
		{"public_objects", file, fmt.Sprintf(publicObjects, strings.Join(rows, ",\n  "))},
		{"built_version", file, fmt.Sprintf(builtVersion, version)},
	}, sources...)
}
