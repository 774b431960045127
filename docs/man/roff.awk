# roff.awk: what help.awk and markdown.awk share. Keeps to POSIX awk.

function replace(text, old, new,    at, done) {
    for (done = ""; (at = index(text, old)) > 0; text = substr(text, at + length(old)))
        done = done substr(text, 1, at - 1) new
    return done text
}

# Text that roff prints as it is, and that can be pasted into a shell.
function literal(text) {
    text = replace(replace(text, "\\", "\\e"), "-", "\\-")
    text = replace(replace(text, "'", "\\(aq"), "~", "\\(ti")
    return text ~ /^\./ ? "\\&" text : text
}

# The same, with what stands between backquotes in bold.
function prose(text,    parts, count, i, done) {
    count = split(literal(text), parts, "`")
    for (i = 1; i <= count; i++)
        done = done (i % 2 == 0 ? "\\fB" parts[i] "\\fR" : parts[i])
    return done
}
