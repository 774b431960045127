# What an installed server needs around it: the unit, its user, completion, and the Debian packages.
# All of it goes under the prefix, where systemd and bash-completion look for /usr/local too.
systemdunitdir = $(prefix)/lib/systemd/system
sysusersdir = $(prefix)/lib/sysusers.d
completiondir = $(datadir)/bash-completion/completions
exampledir = $(docdir)/examples

systemdunit_DATA = mwpool.service
sysusers_DATA = mwpool.conf
dist_completion_DATA = contrib/completion/mwpool
completion_DATA = contrib/completion/mwpool-stress
dist_example_DATA = contrib/service/mwpool.yaml
dist_example_SCRIPTS = contrib/service/run
EXTRA_DIST += contrib/service/mwpool.service.in contrib/service/sysusers.conf contrib/debian
CLEANFILES += mwpool.service mwpool.conf contrib/completion/mwpool-stress

mwpool.service: contrib/service/mwpool.service.in Makefile
	$(AM_V_GEN)$(FILL_IN) $< >$@.new && mv $@.new $@

mwpool.conf: contrib/service/sysusers.conf
	$(AM_V_GEN)cp -f $< $@

# bash-completion loads the file that has the program's name.
contrib/completion/mwpool-stress: contrib/completion/mwpool
	$(AM_V_GEN)$(MKDIR_P) $(@D) && cp -f $< $@

DEB_BUILD_DEPENDS = $$($(AWK) '$$1 == "build" && /-dev$$/ {printf "%s, ", $$2}' contrib/packages.txt)

# Builds from the tarball, so nothing of this tree's configuration gets into the packages.
PHONY_TARGETS += deb
deb: dist
	rm -rf deb && mkdir deb && tar -C deb -xzf $(distdir).tar.gz
	cd deb/$(distdir) && cp -R contrib/debian debian && \
	    for file in changelog control; do \
	        $(FILL_IN) -e "s/@DATE[@]/$$(date -R -r configure.ac)/" \
	            -e "s/@LIBRARIES[@]/$(DEB_BUILD_DEPENDS)/" debian/$$file.in >debian/$$file || exit; \
	    done && \
	    env -u MAKEFLAGS -u MAKELEVEL dpkg-buildpackage --build=binary --no-sign
	rm -rf deb/$(distdir)

CLEAN_FOLDERS += deb
