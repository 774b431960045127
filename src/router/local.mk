# Transports, queues, dispatch and events.
noinst_LTLIBRARIES += librouter.la
librouter_la_LIBADD = $(ZMQ_LIBS)
librouter_la_SOURCES = \
	src/router/doors/stream.c src/router/doors/stream_input.c src/router/supervisor_link.c src/router/doors/zeromq_peer.c \
	src/router/router.c src/router/doors/rpc.c src/router/doors/stream_listeners.c src/router/doors/zap.c \
	src/router/doors/zeromq.c src/router/core/access_log.c src/router/core/admin.c \
	src/router/core/admit.c src/router/core/attempt.c src/router/core/background.c \
	src/router/core/builtin.c src/router/core/client.c src/router/core/control_ring.c src/router/core/core.c \
	src/router/core/deadline.c src/router/core/deadlock.c src/router/core/dispatch.c \
	src/router/core/events.c src/router/core/gate.c src/router/core/loss.c \
	src/router/core/nested.c src/router/core/offer.c src/router/core/quarantine.c \
	src/router/core/queue.c src/router/core/records.c src/router/core/request.c \
	src/router/core/routes.c src/router/core/stats.c src/router/core/status.c \
	src/router/core/health.c src/router/core/timer.c src/router/core/worker.c
