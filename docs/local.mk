# The manual.
dist_doc_DATA += $(patsubst $(srcdir)/%,%,$(wildcard $(srcdir)/docs/*.md))
