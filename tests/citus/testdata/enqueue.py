"""Enqueues two jobs for the account in argv[2], one singly and one in bulk."""

import sys

import psycopg

import fenceq

kind = fenceq.Kind("k", int)
account = int(sys.argv[2])
with psycopg.connect(sys.argv[1]) as conn:
    kind.enqueue(conn, account, distribution_key=account)
    fenceq.enqueue_many(conn, [kind.request(account, distribution_key=account)])
