# markdown.awk: turns a page of the manual into the body of a man page. A table becomes a list,
# since its rows are too wide for a terminal.

# A link becomes its text.
function inline(text,    link) {
    while (match(text, /\[[^]]+\]\([^)]+\)/)) {
        link = substr(text, RSTART + 1, RLENGTH)
        text = substr(text, 1, RSTART - 1) substr(link, 1, index(link, "](") - 1) \
            substr(text, RSTART + RLENGTH)
    }
    return prose(replace(text, "**", ""))
}

# The first cell is the term and the last its meaning. Those between go beside the term.
function row(line,    cells, count, i, notes) {
    count = split(replace(line, "\\|", "\001"), cells, / *\| */) - 1
    for (i = 2; i <= count; i++)
        cells[i] = replace(cells[i], "\001", "|")
    if (inside != "table") {
        for (i = 2; i <= count; i++)
            labels[i] = cells[i] == "Value" ? "" : tolower(cells[i]) " "
        return
    }
    for (i = 3; i < count; i++) {
        if (cells[i] != "")
            notes = notes (notes == "" ? "" : "; ") labels[i] cells[i]
    }
    print ".TP\n" inline(cells[2] (notes == "" ? "" : " (" notes ")")) "\n" inline(cells[count])
}

function enter(block, request) {
    if (inside != block)
        print request
    inside = block
}

/^```/ {
    fenced = !fenced
    print fenced ? ".IP\n.EX" : ".EE"
    next
}
fenced { print literal($0); next }
/^<!--/ || /^\| *---/ { next }
/^$/ { inside = ""; next }
/^# / { print ".SH DESCRIPTION"; next }
/^## / { print ".SH " literal(toupper(substr($0, 4))); next }
/^###+ / { sub(/^#+ /, ""); print ".SS " inline($0); next }
/^\|/ { row($0); inside = "table"; next }
/^    / && inside == "" { print ".IP\n.EX\n" literal(substr($0, 5)) "\n.EE"; next }
/^- / { inside = "text"; print ".IP \\(bu 2\n" inline(substr($0, 3)); next }
{
    enter("text", ".PP")
    sub(/^ +/, "")
    print inline($0)
}
