# Each CPU target that this processor runs must give the hashes in hashes.txt.
include(${CMAKE_CURRENT_LIST_DIR}/expect.cmake)
file(STRINGS ${CMAKE_CURRENT_LIST_DIR}/hashes.txt committed)

expect(0 "CPU target" ${ISOBIT} info cpu)
string(REGEX MATCHALL "[a-z0-9]+ +CPU target" targets "${text}")
list(TRANSFORM targets REPLACE " .*" "")
foreach(target ${targets})
  expect(0 "fingerprint" ${ISOBIT} check --bits --device ${target})
  string(REGEX MATCHALL "[^\n]+ hash [0-9a-f]+" found "${text}")
  if(NOT found STREQUAL committed)
    set(new ${found})
    list(REMOVE_ITEM new ${committed})
    list(JOIN new "\n " new)
    message(FATAL_ERROR "The cases on ${target} differ from tests/hashes.txt. These lines are not in it:\n ${new}\n"
      "If the change is meant, run `make hashes`, and say in CHANGELOG.md which results have new bits.")
  endif()
endforeach()
