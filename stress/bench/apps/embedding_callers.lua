-- For wrk, with one connection in each thread, so that a thread knows which text an answer is for.
-- Its arguments: a file of lines "TEXT=NUMBERS", and the monotonic times between which answers count.
-- wrk's own rate is too high here, since it counts the answers that come before its clock starts.
local ffi = require("ffi")
ffi.cdef("int clock_gettime(int clock, long *time);")

local NUMBER, TOLERANCE = "-?%d[%d.e+-]*", 1e-4
local threads, cases, time = {}, {}, ffi.new("long[2]")
local from, to

local function now()
    ffi.C.clock_gettime(1, time)
    return tonumber(time[0]) + tonumber(time[1]) / 1e9
end

function setup(thread)
    thread:set("turn", 37 * #threads)
    table.insert(threads, thread)
end

function init(args)
    for line in io.lines(args[1]) do
        local text, numbers = line:match("(.*)=(.*)")
        table.insert(cases, {body = '["' .. text .. '"]', numbers = numbers})
    end
    from, to, counted = tonumber(args[2]), tonumber(args[3]), 0
end

function request()
    turn = turn % #cases + 1
    return wrk.format("POST", nil, {["Content-Type"] = "application/json"}, cases[turn].body)
end

function response(status, _, body)
    local given, at = body:gmatch(NUMBER), now()
    for expected in cases[turn].numbers:gmatch(NUMBER) do
        if status ~= 200 or math.abs((given() or math.huge) - expected) > TOLERANCE then
            io.stderr:write("a wrong answer to ", cases[turn].body, ": ", body:sub(1, 200), "\n")
            os.exit(1)
        end
    end
    if at >= from and at < to then
        counted = counted + 1
    end
end

function done()
    local total = 0
    for _, thread in ipairs(threads) do
        total = total + thread:get("counted")
    end
    print(total)
end
