package main

import (
	"cmp"
	"context"
	"fmt"

	"github.com/jackc/pgx/v5"
	"github.com/spf13/cobra"

	"github.com/fenceq/fenceq/db"
)

func init() { register(revokeCommand) }

func revokeCommand() *cobra.Command {
	return operate(&cobra.Command{
		Use:               "revoke ROLE ACCESS",
		Short:             "Take one kind of access from a role",
		Example:           "  fenceq revoke web producer",
		Args:              cobra.ExactArgs(2),
		ValidArgsFunction: completeAccess,
	}, func(ctx context.Context, c *console, args []string) error {
		role, access := args[0], args[1]
		grantee := pgx.Identifier{role}.Sanitize()
		held, heldErr := c.HoldsAccess(ctx, db.HoldsAccessParams{Grantee: grantee, Access: access})
		// The revoke runs either way: it clears stray privileges, and its refusals say more.
		if err := cmp.Or(c.RevokeAccess(ctx, db.RevokeAccessParams{Grantee: grantee, Access: access}), heldErr); err != nil {
			return err
		}
		message := fmt.Sprintf("revoked %s access from %s", access, role)
		if !held {
			message = fmt.Sprintf("%s held no %s access", role, access)
		}
		return c.print(map[string]any{"role": role, "access": access, "held": held}, []any{message})
	})
}
