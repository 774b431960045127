# The host of Kingpin's actors. `mwpool run` finds it beside the Python runtime.
KINGPIN_HOST =
KINGPIN_HOST += contrib/kingpin/mwpool_kingpin.py
KINGPIN_HOST += contrib/kingpin/mwpool_kingpin_input.py
KINGPIN_HOST += contrib/kingpin/mwpool_kingpin_rules.py
EXTRA_DIST += $(KINGPIN_HOST)

if HAVE_PYTHON
KINGPIN_HOST_COPIES = $(KINGPIN_HOST:contrib/kingpin/%=python/%)
pyruntime_DATA += $(KINGPIN_HOST)
noinst_DATA += $(KINGPIN_HOST_COPIES)
CLEANFILES += $(KINGPIN_HOST_COPIES)

$(KINGPIN_HOST_COPIES): python/%: $(srcdir)/contrib/kingpin/%
	$(AM_V_at)$(MKDIR_P) $(@D) && cp -f $< $@
endif
