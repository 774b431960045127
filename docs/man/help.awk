# help.awk: turns the output of --help, of one command or of several in a row, into part of a man
# page. With -v titled=1, each command gets a heading.

/^Usage: / {
    if (titled)
        print ".SS " literal($3)
    print (titled ? "" : ".SH SYNOPSIS\n") "\\fB" literal(substr($0, length("Usage: ") + 1)) "\\fR"
    inside = "usage"
    next
}

inside == "usage" && /^ / {
    sub(/^ +/, "")
    print ".br\n\\fB" literal($0) "\\fR"
    next
}

inside == "usage" {
    print titled ? ".PP" : ".SH DESCRIPTION"
    inside = "text"
}

# A line such as "Options:", above a list.
!titled && /^[A-Z].*:$/ {
    print ".SS " literal(substr($0, 1, length($0) - 1))
    next
}

/^$/ {
    inside = ""
    next
}

/--help / && /^ +-/ && titled {
    next
}

# An option, or any other indented term with its meaning beside it.
/^ +-/ || /^  ?[^ ]/ || /^    ?[^ ].*  / {
    sub(/^ +/, "")
    if (!match($0, /^(-., )?--[^ ]+ [A-Z][^ ]* /) && !match($0, /  /))
        RSTART = RLENGTH = length($0)
    term = substr($0, 1, RSTART + RLENGTH - 1)
    $0 = substr($0, RSTART + RLENGTH)
    sub(/ +$/, "", term)
    sub(/^ +/, "")
    print ".TP\n\\fB" literal(term) "\\fR\n" ($0 == "" ? "\\&" : prose($0))
    inside = "list"
    next
}

{
    if (inside != "text" && !(inside == "list" && /^ /))
        print ".PP"
    if (!/^ /)
        inside = "text"
    sub(/^ +/, "")
    print prose($0)
}
