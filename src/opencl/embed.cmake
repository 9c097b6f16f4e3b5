# Puts late.h before the text of FILE, and makes that a C string called NAME, in FILE.c.
file(READ ${CMAKE_CURRENT_LIST_DIR}/late.h late)
file(READ ${FILE} text)
file(WRITE ${FILE} "${late}${text}")
file(READ ${FILE} bytes HEX)
string(REGEX REPLACE ".." "0x\\0," bytes ${bytes})
file(WRITE ${FILE}.c "const char ${NAME}[] = {${bytes}0};\n")
