# The pool for notes.c, which says how to build notes.so.
pools:
  default:
    modules: [./notes.so]
    strict_fork: true
    config:
      database: notes.db
      feed: tcp://127.0.0.1:7420
