# Transports, queues, dispatch and events.
noinst_LTLIBRARIES += librouter.la
librouter_la_LIBADD = $(ZMQ_LIBS)
librouter_la_SOURCES = \
	src/router/conn.c src/router/conn_input.c src/router/orders.c src/router/peer.c \
	src/router/router.c src/router/rpc.c src/router/streams.c src/router/zap.c \
	src/router/zeromq.c src/router/core/access_log.c src/router/core/admin.c \
	src/router/core/admit.c src/router/core/attempt.c src/router/core/background.c \
	src/router/core/builtin.c src/router/core/client.c src/router/core/control_ring.c src/router/core/core.c \
	src/router/core/deadline.c src/router/core/deadlock.c src/router/core/dispatch.c \
	src/router/core/events.c src/router/core/gate.c src/router/core/loss.c \
	src/router/core/nested.c src/router/core/offer.c src/router/core/quarantine.c \
	src/router/core/queue.c src/router/core/records.c src/router/core/request.c \
	src/router/core/routes.c src/router/core/stats.c src/router/core/status.c \
	src/router/core/health.c src/router/core/timer.c src/router/core/worker.c
