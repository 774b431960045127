-- For wrk: ends it unless every reply is a 200 with the 64 bytes of wsgi_echo.py or asgi_echo.py.
local BODY = string.rep("x", 64)

function response(status, _, body)
    if status ~= 200 or body ~= BODY then
        io.stderr:write("a wrong reply: ", status, " ", body:sub(1, 200), "\n")
        os.exit(1)
    end
end
