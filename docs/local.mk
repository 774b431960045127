# The manual.
dist_doc_DATA += $(patsubst $(srcdir)/%,%,$(wildcard $(srcdir)/docs/*.md \
	$(srcdir)/docs/*.png $(srcdir)/docs/*.svg))

# A man page is a frame from docs/man around a body, which comes from the program's own help or
# from the manual, so that neither can drift. A cross build cannot run the program, and has none.
MAN_FOLDER = $(srcdir)/docs/man
MAN_AWK = $(AWK) -f $(MAN_FOLDER)/roff.awk
MAN_FRAME = $(FILL_IN) -e '/^@BODY@$$/{' -e 'r $@.body' -e d -e '}' $(MAN_FOLDER)/$@.in >$@.new && \
	mv $@.new $@ && rm -f $@.help $@.body
MAN_FILES = $(wildcard $(MAN_FOLDER)/*.awk $(MAN_FOLDER)/*.in)
EXTRA_DIST += $(patsubst $(srcdir)/%,%,$(MAN_FILES))

man_MANS = mwpool.yaml.5
if !CROSS_COMPILING
man_MANS += mwpool.1 mwpool-stress.1
endif
CLEANFILES += $(man_MANS)

mwpool.1: mwpool$(EXEEXT) $(MAN_FILES) Makefile
	$(AM_V_GEN)./mwpool --help >$@.body && \
	for command in $$($(SED) -n 's/^  \([a-z][a-z-]*\)  .*/\1/p' $@.body); do \
	    ./mwpool $$command --help || exit; \
	done >$@.help
	$(AM_V_at)$(MAN_AWK) -f $(MAN_FOLDER)/help.awk -v titled=1 $@.help >$@.body && $(MAN_FRAME)

mwpool-stress.1: mwpool-stress$(EXEEXT) $(MAN_FILES) Makefile
	$(AM_V_GEN)./mwpool-stress --help >$@.help
	$(AM_V_at)$(MAN_AWK) -f $(MAN_FOLDER)/help.awk $@.help >$@.body && $(MAN_FRAME)

mwpool.yaml.5: docs/configuration.md $(MAN_FILES) Makefile
	$(AM_V_GEN)$(MAN_AWK) -f $(MAN_FOLDER)/markdown.awk $< >$@.body && $(MAN_FRAME)
